function sortBy(header) {
  const body = header.closest("table").tBodies[0];
  const isNumeric = header.classList.contains("number");
  const current = header.getAttribute("aria-sort");
  const descending = current ? current === "ascending" : isNumeric;
  for (const other of header.parentElement.children) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const getText = (row) => row.cells[header.cellIndex].textContent;
  const getNumber = (row) => parseFloat(getText(row).replaceAll(",", ""));
  const direction = descending ? -1 : 1;
  const compare = (a, b) =>
    isNumeric
      ? isNaN(getNumber(a)) - isNaN(getNumber(b)) || direction * (getNumber(a) - getNumber(b)) || 0
      : direction * getText(a).localeCompare(getText(b), "en", { numeric: true });
  const isControl = (row) => /^\(control\b/.test(row.querySelector(".name small")?.textContent ?? "");
  body.append(...[...body.rows].sort((a, b) => isControl(a) - isControl(b) || compare(a, b)));
}

const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];
const boxes = queryAll(".picker input");
const getDrawnDetectors = () => boxes.filter((box) => box.checked).slice(0, MAX_DRAWN).map((box) => box.value);

// The detector of each colour and shape. A free slot holds its own index, which matches no label.
let slots = [...Array(MAX_DRAWN).keys()];

function assignSlots() {
  const drawn = getDrawnDetectors();
  slots = slots.map((label, index) => (drawn.includes(label) ? label : index));
  for (const label of drawn.filter((label) => !slots.includes(label))) {
    const preferred = boxes.findIndex((box) => box.value === label) % MAX_DRAWN;
    slots[slots[preferred] === preferred ? preferred : slots.findIndex(Number.isInteger)] = label;
  }
}

// Tables

// Vega's tooltip, which it appends to the body, is a table too.
const getTables = () => queryAll("main table");

function hideUnpicked() {
  const unpicked = new Set(boxes.filter((box) => !box.checked).map((box) => box.name));
  const getName = (cell) => cell.querySelector("span").textContent;
  for (const gallery of queryAll("section[data-name]")) gallery.hidden = unpicked.has(gallery.dataset.name);
  for (const table of getTables()) {
    for (const header of table.tHead.rows[0].cells) {
      for (const row of table.rows) {
        const cell = row.cells[header.cellIndex];
        if (getName(header) === "detector") row.hidden = cell !== header && unpicked.has(getName(cell));
        else if (header.matches(".number")) cell.hidden = unpicked.has(getName(header));
      }
    }
  }
  const picked = boxes.length - unpicked.size;
  const charted = picked > MAX_DRAWN ? `, and charts draw the best ${MAX_DRAWN} of those` : "";
  for (const count of queryAll(".picker summary span")) count.textContent = `${picked} of ${boxes.length}${charted}`;
}

// Paper cannot scroll, so a wide table is printed in parts that each repeat its labels.
const PRINTED_WIDTH = 680;

function splitWideTables() {
  joinTables();
  document.body.classList.add("printing");
  for (const table of getTables()) {
    const headers = [...table.tHead.rows[0].cells].filter((header) => !header.hidden);
    const sumWidths = (cells) => cells.reduce((sum, cell) => sum + cell.getBoundingClientRect().width, 0);
    const labels = headers.filter((header) => header.matches(".text"));
    const parts = [[]];
    for (const header of headers.filter((header) => header.matches(".number"))) {
      const part = parts.at(-1);
      if (part.length && sumWidths([...labels, ...part, header]) > PRINTED_WIDTH) parts.push([]);
      parts.at(-1).push(header);
    }
    if (parts.length === 1) continue;
    for (const part of parts) {
      const kept = new Set([...labels, ...part].map((header) => header.cellIndex));
      const copy = table.cloneNode(true);
      queryAll("th, td", copy).filter((cell) => !kept.has(cell.cellIndex)).forEach((cell) => cell.remove());
      copy.classList.add("part");
      table.before(copy);
    }
    table.hidden = true;
  }
}

function joinTables() {
  document.body.classList.remove("printing");
  for (const part of queryAll("table.part")) part.remove();
  for (const table of getTables()) table.hidden = false;
}

// Charts

// Colours are CSS variables. Printing changes the colour scheme, and a redraw then loses pages.
function getTheme() {
  const [ink, muted, rule] = ["var(--ink)", "var(--muted)", "var(--rule)"];
  const text = { labelColor: muted, titleColor: ink, labelFontSize: 11, titleFontWeight: 500 };
  return {
    background: null,
    font: "system-ui, sans-serif",
    view: { stroke: null },
    rule: { color: ink },
    point: { size: 55 },
    axis: { ...text, gridColor: rule, domainColor: rule, tickColor: rule, labelSeparation: 6 },
    // Set to the right, a wide legend has the room under the axis labels too.
    legend: { ...text, orient: "bottom", title: null, layout: { bottom: { anchor: "end" } } },
  };
}

// A chart's definition, with the detectors and the condition that the reader has selected.
function buildSelectedSpec(figure) {
  const spec = JSON.parse(figure.querySelector("script").textContent);
  const selection = { condition: figure.closest(".charts").querySelector("select")?.value };
  if (boxes.length) {
    const present = new Set(spec.data.values.map((row) => row.detector));
    selection.picked = getDrawnDetectors();
    selection.slots = slots;
    selection.listed = selection.picked.filter((name) => present.has(name));
  }
  for (const param of spec.params ?? []) param.value = selection[param.name] ?? param.value;
  return spec;
}

const getParameter = (spec, name) => spec.params?.find((param) => param.name === name)?.value;
const views = new Map();

async function draw(figure) {
  const spec = buildSelectedSpec(figure);
  const { detector } = figure.dataset;
  const isUnpicked = detector !== undefined && boxes.length > 0 && !getDrawnDetectors().includes(detector);
  views.get(figure)?.finalize();
  figure.hidden = isUnpicked || getParameter(spec, "listed")?.length === 0;
  if (figure.hidden) return;
  const options = { actions: false, renderer: "svg", config: getTheme() };
  views.set(figure, await window.vegaEmbed(figure.querySelector(".chart"), spec, options));
  const condition = getParameter(spec, "condition");
  figure.querySelector(".shown").textContent = condition === undefined ? "" : `condition: ${condition}`;
}

// One drawing at a time, so that a slow one never covers a later choice.
let drawing = Promise.resolve();

function redraw(root = document) {
  delete document.body.dataset.drawn;
  const current = drawing.then(() => Promise.all(queryAll(".charts figure", root).map(draw))).catch(console.error);
  drawing = current;
  current.then(() => drawing === current && (document.body.dataset.drawn = "yes"));
}

async function save(figure, format) {
  const spec = { ...buildSelectedSpec(figure), ...JSON.parse(figure.querySelector(".paper").textContent) };
  const drawn = await window.vegaEmbed(document.createElement("div"), spec, { actions: false });
  const title = [figure.querySelector("figcaption").textContent, getParameter(spec, "condition") ?? ""].join(" ");
  const link = document.createElement("a");
  link.download = `${title.toLowerCase().match(/[a-z0-9]+/g).join("-")}.${format}`;
  link.href = await drawn.view.toImageURL(format, format === "png" ? 300 / 72 : 1);
  link.click();
  drawn.finalize();
}

function applySelection() {
  hideUnpicked();
  assignSlots();
  redraw();
}

for (const header of queryAll("th")) header.addEventListener("click", () => sortBy(header));
for (const section of queryAll(".charts")) section.addEventListener("change", () => redraw(section));
for (const button of queryAll(".save button")) {
  button.addEventListener("click", () => save(button.closest("figure"), button.value));
}
for (const box of boxes) box.addEventListener("change", applySelection);
for (const button of queryAll(".picker button")) {
  button.addEventListener("click", () => {
    for (const box of boxes) box.checked = button.value === "all";
    applySelection();
  });
}
for (const contents of queryAll("nav details")) contents.open = matchMedia("(min-width: 1200px)").matches;
addEventListener("beforeprint", splitWideTables);
addEventListener("afterprint", joinTables);
// After Back, a browser restores the controls only once this script has run.
addEventListener("pageshow", applySelection);
