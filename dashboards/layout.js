// Fitting the charts and tables to the width of the window or of the printed page.

const PRINT_WIDTH_PIXELS = 690; // A4 and US Letter, inside the margins of `@page` in report.css
const PRINT_HEIGHT_PIXELS = 860;
const TABLE_LAYOUTS = ["wide", "compact", "stacked"];

let layoutWidth = document.body.clientWidth;
let collapsedDetails = [];

/** Copy each column's heading to its cells, for the stacked layout to display. */
function labelCells(table) {
  const headings = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("tbody tr:not(.row-note) td")) {
    cell.dataset.heading = headings[cell.cellIndex] ?? "";
  }
}

/** Give each table the first of TABLE_LAYOUTS in which it needs no horizontal scrolling. */
function fitTables() {
  let containers = [...document.querySelectorAll("div.scroll, .recording")];
  for (const layout of TABLE_LAYOUTS) {
    for (const container of containers) {
      container.dataset.layout = layout;
      if (layout === "stacked") {
        labelCells(container.querySelector("table"));
      }
    }
    containers = containers.filter((container) => container.scrollWidth > container.clientWidth);
  }
}

function updateLayout() {
  layoutWidth = document.body.clientWidth;
  for (const redraw of chartRedrawFunctions.values()) {
    redraw();
  }
  fitTables();
}

/** Lay the page out at the printed width, because scripts cannot measure the page while it is being printed. */
function startPrintLayout() {
  collapsedDetails = [...document.querySelectorAll("details:not([open]):has(table)")];
  for (const details of collapsedDetails) {
    details.open = true;
  }
  document.body.classList.add("printing");
  document.body.style.width = `${PRINT_WIDTH_PIXELS}px`;
  updateLayout();
  for (const id of chartRedrawFunctions.keys()) {
    getElement(id).style.zoom = Math.min(1, PRINT_HEIGHT_PIXELS / getElement(id).layout.height);
  }
}

function endPrintLayout() {
  for (const details of collapsedDetails) {
    details.open = false;
  }
  for (const id of chartRedrawFunctions.keys()) {
    getElement(id).style.zoom = "";
  }
  document.body.classList.remove("printing");
  document.body.style.width = "";
  updateLayout();
}

window.addEventListener("resize", () => {
  if (document.body.clientWidth !== layoutWidth) {
    updateLayout();
  }
});
window.addEventListener("beforeprint", startPrintLayout);
window.addEventListener("afterprint", endPrintLayout);
document.addEventListener("toggle", fitTables, { capture: true });
