// Learning curves: the error rate against minutes of training speech, for one subject and averaged over speakers.

const LOG_AXIS_PADDING_FACTOR = 1.15;
const MINUTES_TOLERANCE = 1e-6; // The fitted curve's minutes are rounded to six decimals.

const subjectsWithCurves = chartData.subjects.filter((subject) => subject.curves.length > 0);
const allCurves = subjectsWithCurves.flatMap((subject) => subject.curves);

/** Return the colour of the curve's largest arm. */
function getCurveColor(name) {
  return getArmColor(allCurves.find((curve) => curve.name === name)?.points.at(-1).arm);
}

function getMaxMeasuredMinutes(curve) {
  return curve.points.at(-1).minutes;
}

function formatPointHoverText({ arm, clips, loops }) {
  // `clips` is a mean over trials, so it can be fractional.
  const recordingCount = Number(clips.toFixed(1));
  return escapeLabel(`${arm}, ${recordingCount} recordings${loops > 0 ? ", with decoder loops" : ""}`);
}

function createMeasuredTrace({ name, points, outlook, fit }) {
  const color = getCurveColor(name);
  // The points of an unfinished curve come from different runs, so they are not comparable.
  const isConnected = !fit && outlook !== "unfinished";
  return {
    mode: isConnected ? "lines+markers" : "markers",
    name: escapeLabel(`${name}: ${outlook}`),
    x: points.map((point) => point.minutes),
    y: points.map((point) => toPercent(point.wer)),
    error_y: createErrorBars(points, "wer", color),
    line: { color, width: 1 },
    marker: { size: 8 },
    hoverinfo: "y+text",
    hovertext: points.map(formatPointHoverText),
    yhoverformat: ".1f",
  };
}

/** Return traces for the fitted curve: solid over the measured range, then dashed with its confidence band. */
function createFitTraces(curve) {
  const { fit } = curve;
  const color = getCurveColor(curve.name);
  const splitIndex = fit.minutes.findIndex((minutes) => minutes > getMaxMeasuredMinutes(curve) - MINUTES_TOLERANCE);
  const createLine = (rates, start, end) => ({
    mode: "lines",
    x: fit.minutes.slice(start, end),
    y: rates.slice(start, end).map(toPercent),
    showlegend: false,
    hoverinfo: "skip",
  });
  const [lows, highs] = [fit.ci_low, fit.ci_high].map((rates) => rates.slice(splitIndex).map(toPercent));
  return [
    createBandTrace(fit.minutes.slice(splitIndex), lows, highs, color),
    { ...createLine(fit.wer, 0, splitIndex + 1), line: { color } },
    { ...createLine(fit.wer, splitIndex), line: { color, dash: "dash" }, name: "extrapolated" },
  ];
}

function createCurveTraces(curve) {
  const fitTraces = curve.fit ? createFitTraces(curve) : [];
  return [...fitTraces, createMeasuredTrace(curve)];
}

/** Return a logarithmic axis, with denser ticks if it spans less than a factor of five. */
function createMinutesAxis(low, high) {
  const mantissas = high / low < 5 ? [1, 1.5, 2, 3, 4, 5, 7] : [1, 2, 5];
  const tickValues = [];
  for (let exponent = -2; exponent <= 3; exponent++) {
    tickValues.push(...mantissas.map((mantissa) => Number((mantissa * 10 ** exponent).toPrecision(2))));
  }
  return createAxis("Minutes of training speech", {
    type: "log",
    range: [Math.log10(low), Math.log10(high)],
    tickvals: tickValues,
    ticktext: tickValues.map(String),
  });
}

/**
 * Draw learning curves in the element `id`.
 * Each of `referenceLines` is a horizontal line with a `label` and a `wer`. `extrapolationStart` is in minutes, and is
 * undefined if no curve is extrapolated.
 */
function drawLearningChart(id, traces, { subjectName, referenceLines, extrapolationStart }) {
  const minutes = traces.flatMap((trace) => trace.x);
  const low = Math.min(...minutes) / LOG_AXIS_PADDING_FACTOR;
  const high = Math.max(...minutes) * LOG_AXIS_PADDING_FACTOR;
  const referenceTraces = referenceLines.map(({ wer }) => ({
    mode: "lines",
    x: [low, high],
    y: [toPercent(wer), toPercent(wer)],
    line: { color: NEUTRAL_COLOR, width: 1, dash: "dot" },
    showlegend: false,
    hoverinfo: "skip",
  }));

  const labelStyle = { showarrow: false, xanchor: "left", font: { color: NEUTRAL_COLOR } };
  const annotations = referenceLines.map(({ label, wer }) => ({
    ...labelStyle,
    text: escapeLabel(label),
    x: 0,
    xref: "paper",
    y: toPercent(wer),
    yanchor: "bottom",
  }));
  if (extrapolationStart) {
    const x = Math.log10(extrapolationStart);
    annotations.push({ ...labelStyle, text: "extrapolated →", x, y: 0.85, yref: "paper" });
  }

  const legendTraces = traces.filter((trace) => trace.showlegend !== false);
  drawChart(id, [...traces, ...referenceTraces], {
    xaxis: createMinutesAxis(low, high),
    yaxis: createAxis(`${chartData.metric_label} (%), ${subjectName}`, { rangemode: "tozero" }),
    annotations,
    ...createLegendLayout(legendTraces.length),
  });
}

function drawSubjectCurves() {
  const subject = subjectsWithCurves[getElement("curve-speaker").value];
  const referenceLines = [{ label: "target", wer: chartData.target }];
  const zeroShotRate = findRate(subject, chartData.zero_shot_arm);
  if (zeroShotRate) {
    referenceLines.push({ label: chartData.zero_shot_arm, wer: zeroShotRate.wer });
  }
  const extrapolationStarts = subject.curves.filter((curve) => curve.fit).map(getMaxMeasuredMinutes);
  drawLearningChart("curve", subject.curves.flatMap(createCurveTraces), {
    subjectName: subject.name,
    referenceLines,
    extrapolationStart: extrapolationStarts.length > 0 ? Math.min(...extrapolationStarts) : undefined,
  });
}

function drawMeanCurves() {
  const parts = getUnique(chartData.mean_curves.map((curve) => curve.part));
  const traces = chartData.mean_curves.map((curve) => {
    const label = curve.part ? `${curve.name} (${curve.part})` : curve.name;
    return {
      mode: "lines+markers",
      name: escapeLabel(`${label}, ${curve.speaker_count} speakers`),
      x: curve.points.map(([minutes]) => minutes),
      y: curve.points.map(([, wer]) => toPercent(wer)),
      line: { color: getCurveColor(curve.name), width: 1 },
      marker: { size: 8, symbol: parts.indexOf(curve.part) },
      hoverinfo: "y",
      yhoverformat: ".1f",
    };
  });
  drawLearningChart("mean-curve", traces, {
    subjectName: "mean over speakers",
    referenceLines: [{ label: "target", wer: chartData.target }],
  });
}

if (subjectsWithCurves.length > 0) {
  const subjectNames = subjectsWithCurves.map((subject) => subject.name);
  setOptions(getElement("curve-speaker"), subjectNames);
  getElement("curve-speaker").addEventListener("input", drawSubjectCurves);
  drawSubjectCurves();
}
if (chartData.mean_curves.length > 0) {
  drawMeanCurves();
}
