name: leaderboard

on:
  # Unlike pull_request, this event runs the workflow of the default branch, which a pull request
  # cannot edit. Never check out the pull request here.
  pull_request_target:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  verify:
    # A branch of this repository comes from someone with write access.
    if: github.event_name == 'pull_request_target' && github.event.pull_request.head.repo.id != github.event.repository.id
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install -r requirements.txt
      - name: Verify the new entries
        env:
          COMMIT: ${{ github.event.pull_request.head.sha }}
          AUTHOR: ${{ github.event.pull_request.user.login }}
        # The first line stops the runner from reading an entry's text as a workflow command.
        run: |
          echo "::stop-commands::$(openssl rand -hex 16)"
          git fetch --no-tags origin "$COMMIT"
          aigc-bench leaderboard verify . --pull-request "$COMMIT" --author "$AUTHOR"

  publish:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    concurrency: pages
    environment: github-pages
    permissions:
      contents: read
      pages: write
      id-token: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.15"
      - run: pip install -r requirements.txt
      - run: aigc-bench leaderboard build . --out site
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site
      - uses: actions/deploy-pages@v5
