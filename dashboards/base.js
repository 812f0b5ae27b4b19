// DOM and Plotly helpers for every page. `render_scripts` concatenates a page's scripts into one module, so each
// script can use the top-level names of the scripts before it.

const TEXT_COLOR = "#1c2330";
const CHARACTER_WIDTH_PIXELS = 7;

/** The `charts` value that the template was rendered with. */
const chartData = JSON.parse(getElement("charts").textContent);

/** For each chart's element ID, a function that redraws the chart at the element's current width. */
const chartRedrawFunctions = new Map();

function getElement(id) {
  return document.getElementById(id);
}

/** Create a DOM element. String children become text nodes, so they are never parsed as markup. */
function createElement(tagName, properties, ...children) {
  const element = Object.assign(document.createElement(tagName), properties);
  element.append(...children);
  return element;
}

/** Replace the options of a <select>. Each option's value is its index in `labels`. */
function setOptions(select, labels) {
  select.replaceChildren(...labels.map((label, index) => new Option(label, index)));
}

/** Escape text for Plotly, which parses HTML tags in labels and typesets text between dollar signs as TeX. */
function escapeLabel(text) {
  return String(text).replace(/[&<>$]/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** Split `text` into lines of about `width` pixels at most, after a space or a separator where there is one. */
function wrapText(text, width) {
  const maxLength = Math.max(8, Math.floor(width / CHARACTER_WIDTH_PIXELS));
  const line = new RegExp(`.{1,${maxLength}}$|.{1,${maxLength - 1}}[ ,=[]|.{${maxLength}}`, "gsu");
  return text.match(line) ?? [""];
}

/** Return `text` as an escaped Plotly label that is wrapped at `width` pixels. */
function wrapLabel(text, width) {
  return wrapText(text, width).map(escapeLabel).join("<br>");
}

/** Return a Plotly axis in the page's style, with `overrides` applied. */
function createAxis(title, overrides) {
  return {
    title: { text: escapeLabel(title), standoff: 8 },
    automargin: true,
    fixedrange: true,
    zeroline: false,
    gridcolor: "#e9ecf0",
    ...overrides,
  };
}

/** Draw or redraw a Plotly chart in the element `id`. `layout` overrides the page's default layout. */
function drawChart(id, traces, layout) {
  const defaultLayout = {
    font: { family: "Helvetica, Arial, sans-serif", size: 12, color: TEXT_COLOR },
    margin: { l: 10, r: 20, t: 26, b: 45 },
    height: 320,
    hovermode: "closest",
    showlegend: false,
  };
  // Plotly's `responsive` option would take the height from the element, which has none of its own.
  const redraw = () => {
    const element = getElement(id);
    const fullLayout = { ...defaultLayout, ...layout, width: element.clientWidth };
    Plotly.react(element, traces, fullLayout, { displayModeBar: false });
  };
  chartRedrawFunctions.set(id, redraw);
  redraw();
}
