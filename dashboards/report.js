// Colours and helpers shared by the report's charts. `ChartData` in report/html/charts.py documents `chartData`.
// Rates in `chartData` are fractions, and the charts show percentages.

const NEUTRAL_COLOR = "#6b7482";
const UNTRAINED_COLORS = [NEUTRAL_COLOR, "#2f3640", "#9aa3b0"];
// Orange is last, because the tables use it for a worse result.
const PALETTE = ["#0072b2", "#009e73", "#cc79a7", "#7a3fa0", "#56b4e9", "#8c6d31", "#e69f00", "#d55e00"];
const BAND_OPACITY = 0.15;
const GOLDEN_ANGLE_DEGREES = 137.508;

const trainedArms = chartData.arms.filter((arm) => !chartData.untrained_arms.includes(arm));
const comparedArms = chartData.arms.filter((arm) => arm !== chartData.baseline);
const treatmentArms = comparedArms.filter((arm) => trainedArms.includes(arm));

function toPercent(fraction) {
  return 100 * fraction;
}

function computeMean(values) {
  return values.reduce((sum, value) => sum + value, 0) / values.length;
}

/** Return the distinct values, in order of first occurrence. */
function getUnique(values) {
  return [...new Set(values)];
}

/** Return the subject's error rate row for `arm`, or undefined if the arm has no error rate. */
function findRate(subject, arm) {
  return subject.rates.find((rate) => rate.arm === arm && rate.wer !== null);
}

function hasBoundedInterval(row) {
  return row.ci_high !== null;
}

/** Return the colour of `arm` in every chart. No two trained arms share one. An arm without results has none. */
function getArmColor(arm) {
  if (chartData.untrained_arms.includes(arm)) {
    return UNTRAINED_COLORS[chartData.untrained_arms.indexOf(arm) % UNTRAINED_COLORS.length];
  }
  const index = trainedArms.indexOf(arm);
  if (index < 0) {
    return TEXT_COLOR;
  }
  return PALETTE[index] ?? `hsl(${Math.round(index * GOLDEN_ANGLE_DEGREES) % 360}, 60%, 40%)`;
}

/** Return Plotly error bars from each row's `estimateKey` to its confidence limits. Unbounded intervals get none. */
function createErrorBars(rows, estimateKey, color) {
  const getLengths = (limitKey) =>
    rows.map((row) => (hasBoundedInterval(row) ? toPercent(Math.abs(row[limitKey] - row[estimateKey])) : null));
  return {
    symmetric: false,
    array: getLengths("ci_high"),
    arrayminus: getLengths("ci_low"),
    color,
    thickness: 1.5,
    width: 0,
  };
}

/** Return a trace that shades the area between `lows` and `highs`. */
function createBandTrace(x, lows, highs, color) {
  return {
    mode: "none",
    x: [...x, ...[...x].reverse()],
    y: [...highs, ...[...lows].reverse()],
    fill: "toself",
    fillcolor: color,
    opacity: BAND_OPACITY,
    hoverinfo: "skip",
    showlegend: false,
  };
}

/** Return layout settings for a legend above the plot, with a top margin that fits `rowCount` legend rows. */
function createLegendLayout(rowCount) {
  const legendHeight = 20 * rowCount + 15;
  return {
    showlegend: true,
    legend: { x: 0, y: 1, yanchor: "bottom", maxheight: legendHeight },
    height: 295 + legendHeight,
    margin: { l: 10, r: 20, t: legendHeight, b: 45 },
  };
}
