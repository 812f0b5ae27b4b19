// Buttons that save a chart as SVG (`data-save="ID"`) or copy an element to the clipboard (`data-copy="ID"`).

const COPY_STATUS_MILLISECONDS = 1500;
const SPREADSHEET_FORMULA_PREFIX = /^[=+\-@]/;

function saveChartAsSvg(id) {
  const chart = getElement(id);
  Plotly.downloadImage(chart, { format: "svg", filename: id, width: chart.clientWidth, height: chart.layout.height });
}

/** Clone an element with its filtered rows shown, and with text cells escaped against formula injection. */
function cloneForClipboard(element) {
  const clone = element.cloneNode(true);
  for (const row of clone.querySelectorAll("[hidden]")) {
    row.hidden = false;
  }
  for (const cell of clone.querySelectorAll("td.text")) {
    cell.textContent = cell.textContent.replace(SPREADSHEET_FORMULA_PREFIX, "'$&");
  }
  return clone;
}

/**
 * Copy the element `id` and its notes, and return whether the copy succeeded.
 * Copying a selection preserves table cells. Unlike `navigator.clipboard`, it needs no permission, which a local file
 * or an iframe may lack.
 */
function copyToClipboard(id) {
  const clone = cloneForClipboard(getElement(id));
  const notes = getElement(`${id}-notes`)?.textContent ?? "";
  const offscreenContainer = createElement("div", { style: "position: fixed; left: 100vw" }, clone, notes);
  document.body.append(offscreenContainer);
  getSelection().selectAllChildren(offscreenContainer);
  const isCopied = document.execCommand("copy");
  offscreenContainer.remove();
  return isCopied;
}

for (const button of document.querySelectorAll("[data-save]")) {
  button.addEventListener("click", () => saveChartAsSvg(button.dataset.save));
}

for (const button of document.querySelectorAll("[data-copy]")) {
  const label = button.textContent;
  button.addEventListener("click", () => {
    button.textContent = copyToClipboard(button.dataset.copy) ? "Copied" : "Copy failed: select the text instead";
    setTimeout(() => (button.textContent = label), COPY_STATUS_MILLISECONDS);
  });
}
