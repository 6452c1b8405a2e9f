const filters = document.querySelector(".filters");

function createElement(tag, textContent) {
  return Object.assign(document.createElement(tag), { textContent });
}

// Entries' text reaches the page only as textContent.
function applyFilters() {
  const { lineage, condition } = filters.elements;
  document.querySelector("#subset").textContent = lineage.selectedOptions[0].dataset.description;
  for (const ranking of document.querySelectorAll(".ranking")) {
    const views = JSON.parse(ranking.querySelector("script").textContent);
    const { tHead, tBodies } = ranking.querySelector("table");
    const headers = tHead.rows[0].cells;
    for (const header of headers) header.removeAttribute("aria-sort");
    tBodies[0].replaceChildren();
    for (const texts of views[lineage.selectedIndex][condition.selectedIndex]) {
      const row = tBodies[0].insertRow();
      for (const [index, text] of texts.entries()) {
        const [main, detail] = text.split("\n");
        const cell = Object.assign(row.insertCell(), { className: headers[index].className });
        cell.append(createElement("span", main));
        if (detail) cell.append(" ", createElement("small", detail));
      }
    }
  }
}

filters.addEventListener("change", applyFilters);
