"""Compiles exported tables with pdflatex."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")


def compile_latex(exports):
    """Writes paper.pdf, and asserts that every table fits its page."""
    preamble = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    text = preamble + "\\clearpage\n".join(exports) + r"\end{document}"
    Path("paper.tex").write_text(text, encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "paper.tex"]
    process = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert process.returncode == 0, process.stdout
    assert re.findall("Overfull.*|Float too large.*", process.stdout) == []
