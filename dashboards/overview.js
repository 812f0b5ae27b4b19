// The forest plot of differences and the chart of error rates. Both are paginated by subject.

const ROWS_PER_PAGE = 48;
const ROW_HEIGHT_PIXELS = 19;
const MAX_LABEL_FRACTION = 0.42;
// Vertical distances, in rows.
const GROUP_PADDING = 0.7;
const GROUP_GAP = 0.4;
const LABEL_LINE_HEIGHT = 0.82;
// The sign that each sort order applies to a difference. Zero ties all subjects, which are then sorted by name.
const SORT_SIGNS = { name: 0, improvement: 1, degradation: -1 };
const SIGNIFICANT_VERDICTS = ["better", "worse"];
const LAST_SORT_KEY = 1e9;

let pageIndex = 0;

/** Sort subjects in the selected order, by their most extreme difference among `arms` and then by name. */
function sortSubjects(subjects, arms) {
  const sign = SORT_SIGNS[getElement("sort-order").value];
  const getSortKey = (subject) => {
    const comparisons = subject.comparisons.filter((row) => arms.includes(row.arm));
    return Math.min(LAST_SORT_KEY, ...comparisons.map((row) => sign * row.delta));
  };
  const compareNames = (a, b) => a.name.localeCompare(b.name, "en", { numeric: true });
  return [...subjects].sort((a, b) => getSortKey(a) - getSortKey(b) || compareNames(a, b));
}

function createGroupLabel(name, y) {
  return { text: `<b>${escapeLabel(name)}</b>`, x: 0, xref: "paper", xanchor: "left", y, showarrow: false };
}

function createGroupStripe(firstY, lastY) {
  return {
    type: "rect",
    xref: "paper",
    x0: 0,
    x1: 1,
    y0: firstY - GROUP_PADDING,
    y1: lastY + GROUP_PADDING,
    fillcolor: "#f4f6f8",
    line: { width: 0 },
    layer: "below",
  };
}

/** Return the approximate width of the longest of `texts`, in pixels. */
function getMaxWidth(texts) {
  return CHARACTER_WIDTH_PIXELS * Math.max(0, ...texts.map((text) => text.length));
}

function getRowLabel(row) {
  return row.arm + (row.has_loops ? "*" : "");
}

/**
 * Lay out named groups of rows from top to bottom, in a chart that is `chartWidth` pixels wide.
 * If the labels would take more than MAX_LABEL_FRACTION of it, a group's name gets its own row and arm names wrap.
 * Returns the rows with their `y` and `groupName`, the width of the labels in pixels, and a Plotly layout.
 */
function layOutRows(groups, chartWidth) {
  const nameWidth = getMaxWidth(groups.map((group) => group.name)) + 20;
  const fullArmWidth = getMaxWidth(groups.flatMap((group) => group.rows.map(getRowLabel)));
  const isNarrow = nameWidth + fullArmWidth > MAX_LABEL_FRACTION * chartWidth;
  const armWidth = Math.min(fullArmWidth, MAX_LABEL_FRACTION * chartWidth);

  const rows = [];
  const annotations = [];
  const shapes = [];
  let y = 0;
  for (const [groupIndex, group] of groups.filter((group) => group.rows.length > 0).entries()) {
    const firstY = y;
    annotations.push(createGroupLabel(group.name, y));
    y += isNarrow ? 1 : 0;
    for (const row of group.rows) {
      const extraHeight = LABEL_LINE_HEIGHT * (wrapText(getRowLabel(row), armWidth).length - 1);
      rows.push({ ...row, y: y + extraHeight / 2, groupName: group.name });
      y += 1 + extraHeight;
    }
    if (groupIndex % 2 === 0) {
      shapes.push(createGroupStripe(firstY, y - 1));
    }
    y += GROUP_GAP;
  }

  const yaxis = createAxis("", {
    range: [y - GROUP_PADDING, -GROUP_PADDING],
    tickvals: rows.map((row) => row.y),
    ticktext: rows.map((row) => wrapLabel(getRowLabel(row), armWidth)),
    ticklabelstandoff: 6,
    anchor: "x",
    showgrid: false,
    automargin: false,
  });
  return {
    rows,
    labelWidth: 10 + armWidth + (isNarrow ? 0 : nameWidth),
    layout: { yaxis, annotations, shapes, height: ROW_HEIGHT_PIXELS * Math.max(y, 1) },
  };
}

/**
 * Return an x range that covers every estimate and `requiredValues`, and at most 1.5 median interval widths beyond.
 * Without that limit, one interval inflated by a decoder loop would compress all the others to points.
 */
function computeVisibleRange(rows, estimateKey, requiredValues) {
  const boundedRows = rows.filter(hasBoundedInterval);
  const widths = boundedRows.map((row) => toPercent(row.ci_high - row.ci_low)).sort((a, b) => a - b);
  const medianWidth = widths[Math.floor((widths.length - 1) / 2)] ?? 0;
  const maxExtension = 1.5 * medianWidth;

  const values = [...requiredValues, ...rows.map((row) => toPercent(row[estimateKey]))];
  const limits = boundedRows.flatMap((row) => [toPercent(row.ci_low), toPercent(row.ci_high)]);
  const low = Math.max(Math.min(...values, ...limits), Math.min(...values) - maxExtension);
  const high = Math.min(Math.max(...values, ...limits), Math.max(...values) + maxExtension);
  const margin = high > low ? 0.03 * (high - low) : 1;
  return [low - margin, high + margin];
}

/** Return a trace with an arrowhead wherever an interval extends beyond the visible range. */
function createTruncationTrace(rows, [low, high]) {
  const arrows = [];
  for (const row of rows.filter(hasBoundedInterval)) {
    if (toPercent(row.ci_low) < low) {
      arrows.push({ x: low, y: row.y, symbol: "triangle-left" });
    }
    if (toPercent(row.ci_high) > high) {
      arrows.push({ x: high, y: row.y, symbol: "triangle-right" });
    }
  }
  return {
    mode: "markers",
    x: arrows.map((arrow) => arrow.x),
    y: arrows.map((arrow) => arrow.y),
    marker: { symbol: arrows.map((arrow) => arrow.symbol), size: 8, color: NEUTRAL_COLOR },
    hoverinfo: "skip",
    cliponaxis: false,
  };
}

function formatHoverText(row, estimateKey) {
  const formatValue = (fraction) => {
    const sign = estimateKey === "delta" && fraction > 0 ? "+" : "";
    return sign + toPercent(fraction).toFixed(1);
  };
  const interval = hasBoundedInterval(row) ? ` (${formatValue(row.ci_low)} to ${formatValue(row.ci_high)})` : "";
  return escapeLabel(`${row.groupName}, ${row.arm}: ${formatValue(row[estimateKey])}${interval}, ${row.verdict_label}`);
}

/** Return a trace of each row's `estimateKey` with its confidence interval. */
function createEstimateTrace(rows, estimateKey, color, markerOverrides) {
  return {
    mode: "markers",
    x: rows.map((row) => toPercent(row[estimateKey])),
    y: rows.map((row) => row.y),
    error_x: createErrorBars(rows, estimateKey, color),
    marker: { size: 9, color, line: { color, width: 1.5 }, ...markerOverrides },
    hoverinfo: "text",
    hovertext: rows.map((row) => formatHoverText(row, estimateKey)),
    cliponaxis: false,
  };
}

/** Draw `traces` over the output of `layOutRows`, with a labelled vertical `referenceLine`. */
function drawIntervalChart(id, { rows, labelWidth, layout }, traces, { title, referenceLine, range }) {
  const chartWidth = getElement(id).clientWidth;
  const margin = { l: 10, r: 20, t: 26, b: 30 + 16 * wrapText(title, chartWidth).length };
  const { x, label, dash } = referenceLine;
  const line = { color: TEXT_COLOR, width: 1, dash };
  const referenceShape = { type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line };
  const annotation = { yref: "paper", showarrow: false };
  const referenceLabel = { ...annotation, text: escapeLabel(label), x, y: 1, yanchor: "bottom" };
  const axisTitle = {
    ...annotation,
    text: wrapLabel(title, chartWidth),
    align: "right",
    x: 1,
    xref: "paper",
    xanchor: "right",
    y: 0,
    yanchor: "top",
    yshift: -22,
  };
  const labelFraction = Math.min(0.6, labelWidth / (chartWidth - margin.l - margin.r));
  drawChart(id, [...traces, createTruncationTrace(rows, range)], {
    ...layout,
    margin,
    height: layout.height + margin.t + margin.b,
    shapes: [...layout.shapes, referenceShape],
    annotations: [...layout.annotations, referenceLabel, axisTitle],
    xaxis: createAxis("", { domain: [labelFraction, 1], range }),
  });
}

/** Return one group of differences for each subject, followed by one for each pooled estimate. */
function groupDifferences(subjects, arms) {
  const selectRows = (rows) => arms.flatMap((arm) => rows.filter((row) => row.arm === arm && row.delta !== null));
  const groups = subjects.map((subject) => ({ name: subject.name, rows: selectRows(subject.comparisons) }));
  for (const name of getUnique(chartData.pooled.map((row) => row.name))) {
    const rows = selectRows(chartData.pooled.filter((row) => row.name === name));
    groups.push({ name, rows: rows.map((row) => ({ ...row, isPooled: true })) });
  }
  return groups;
}

function drawForestPlot(subjects, arms) {
  const rowLayout = layOutRows(groupDifferences(subjects, arms), getElement("forest").clientWidth);
  const createTrace = (arm, isSignificant) => {
    const rows = rowLayout.rows.filter(
      (row) => row.arm === arm && SIGNIFICANT_VERDICTS.includes(row.verdict) === isSignificant,
    );
    const color = getArmColor(arm);
    const symbol = rows.map((row) => (row.isPooled ? "diamond" : "circle"));
    return createEstimateTrace(rows, "delta", color, { symbol, color: isSignificant ? color : "white" });
  };
  const traces = arms.flatMap((arm) => [createTrace(arm, true), createTrace(arm, false)]);

  const quantity = `${chartData.metric_label} difference (percentage points)`;
  drawIntervalChart("forest", rowLayout, traces, {
    title: `${quantity}, with ${chartData.interval_label}. Negative is better.`,
    referenceLine: { x: 0, label: chartData.baseline },
    range: computeVisibleRange(rowLayout.rows, "delta", [0]),
  });
  chartRedrawFunctions.set("forest", () => drawForestPlot(subjects, arms));
}

/** Return the subject's error rate rows for `arms`, each with the error rates of its seeds. */
function listRateRows(subject, arms) {
  const rates = arms.map((arm) => findRate(subject, arm)).filter((rate) => rate !== undefined);
  return rates.map((rate) => ({
    ...rate,
    verdict_label: `target ${rate.verdict}`,
    seedRates: subject.seed_rates.filter((seedRate) => seedRate.arm === rate.arm),
  }));
}

/** Return a trace with one tick mark for each seed's error rate. */
function createSeedTrace(rows, color) {
  const ticks = rows.flatMap((row) => row.seedRates.map(({ seed, wer }) => ({ seed, x: toPercent(wer), y: row.y })));
  return {
    mode: "markers",
    x: ticks.map((tick) => tick.x),
    y: ticks.map((tick) => tick.y),
    marker: { symbol: "line-ns-open", size: 10, color, line: { width: 1.5 } },
    hoverinfo: "text",
    hovertext: ticks.map((tick) => escapeLabel(`seed ${tick.seed}: ${tick.x.toFixed(1)}`)),
    cliponaxis: false,
  };
}

function drawRateChart(subjects, arms) {
  const groups = subjects.map((subject) => ({ name: subject.name, rows: listRateRows(subject, arms) }));
  const rowLayout = layOutRows(groups, getElement("rates-chart").clientWidth);
  const traces = arms.flatMap((arm) => {
    const rows = rowLayout.rows.filter((row) => row.arm === arm);
    const color = getArmColor(arm);
    return [createSeedTrace(rows, color), createEstimateTrace(rows, "wer", color)];
  });
  const targetPercent = toPercent(chartData.target);
  const seedPercents = rowLayout.rows.flatMap((row) => row.seedRates.map((seedRate) => toPercent(seedRate.wer)));
  drawIntervalChart("rates-chart", rowLayout, traces, {
    title: `${chartData.metric_label} (%), with ${chartData.interval_label}`,
    referenceLine: { x: targetPercent, label: "target", dash: "dash" },
    range: computeVisibleRange(rowLayout.rows, "wer", [0, targetPercent, ...seedPercents]),
  });
  chartRedrawFunctions.set("rates-chart", () => drawRateChart(subjects, arms));
}

function updatePagers(matchCount, pageSize, lastPageIndex) {
  const start = pageIndex * pageSize;
  const end = Math.min(start + pageSize, matchCount);
  for (const pager of document.querySelectorAll(".pager")) {
    const [previousButton, output, nextButton] = pager.children;
    pager.hidden = matchCount === chartData.subjects.length && lastPageIndex === 0;
    output.value = matchCount > 0 ? `${start + 1} to ${end} of ${matchCount}` : "no matches";
    previousButton.disabled = pageIndex === 0;
    nextButton.disabled = pageIndex === lastPageIndex;
  }
}

/** Redraw both charts for the current arm selection, filter, sort order and page. */
function updateOverview() {
  const arms = getFilteredArms();
  const rateChartArms = getFilteredRateArms();
  const subjects = sortSubjects(filterSubjects(), arms);

  const pageSize = Math.max(1, Math.floor(ROWS_PER_PAGE / rateChartArms.length));
  const lastPageIndex = Math.max(0, Math.ceil(subjects.length / pageSize) - 1);
  pageIndex = Math.max(0, Math.min(pageIndex, lastPageIndex));
  const pageSubjects = subjects.slice(pageIndex * pageSize, (pageIndex + 1) * pageSize);

  updatePagers(subjects.length, pageSize, lastPageIndex);
  drawForestPlot(pageSubjects, arms);
  drawRateChart(pageSubjects, rateChartArms);
}

function initializeOverview() {
  for (const id of ["arm-selection", "sort-order", "speaker-filter"]) {
    getElement(id).addEventListener("input", () => {
      pageIndex = 0;
      updateOverview();
    });
  }
  for (const button of document.querySelectorAll("[data-page-step]")) {
    button.addEventListener("click", () => {
      pageIndex += Number(button.dataset.pageStep);
      updateOverview();
    });
  }
  updateOverview();
}

initializeOverview();
