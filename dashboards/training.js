// Charts of the error rate against each swept parameter, and of the training loss.

const LINE_DASHES = ["solid", "dash", "dot", "dashdot"];
const MIN_LOG_AXIS_RATIO = 8;
const UNSELECTED_ARM_COLOR = "#cfd4db";

/** Whether the subject has an error rate for all of `arms`, each on the same runs and utterances. */
function hasComparableRates(subject, arms) {
  const testSetId = subject.test_set_ids[arms[0]];
  return arms.every((arm) => findRate(subject, arm) && subject.test_set_ids[arm] === testSetId);
}

/** Return a trace of the mean error rate over `subjects` at each parameter value of one series. */
function createSeriesTrace(parameter, seriesIndex, subjects) {
  const series = parameter.series[seriesIndex];
  const arms = series.points.map(([, arm]) => arm);
  const includedSubjects = subjects.filter((subject) => hasComparableRates(subject, arms));
  const getRates = (arm) => includedSubjects.map((subject) => findRate(subject, arm));
  const ratesByPoint = includedSubjects.length > 0 ? arms.map(getRates) : [];

  let name = series.label || "other parameters fixed";
  if (subjects.length > 1) {
    name += `, ${includedSubjects.length} of ${subjects.length} speakers`;
  }
  const color = NEUTRAL_COLOR;
  const dash = LINE_DASHES[seriesIndex % LINE_DASHES.length];
  return {
    mode: "lines+markers",
    name: escapeLabel(name),
    x: series.points.map(([value]) => (parameter.is_numeric ? value : escapeLabel(value))),
    y: ratesByPoint.map((rates) => toPercent(computeMean(rates.map((rate) => rate.wer)))),
    error_y: subjects.length === 1 ? createErrorBars(ratesByPoint.flat(), "wer", color) : { visible: false },
    line: { color, dash, width: 1.5 },
    marker: { color: arms.map(getArmColor), symbol: seriesIndex, size: 10 },
    hoverinfo: "y+text",
    hovertext: arms.map(escapeLabel),
    yhoverformat: ".1f",
  };
}

function createParameterAxis(parameter, traces) {
  if (!parameter.is_numeric) {
    return createAxis(parameter.name, { type: "category" });
  }
  const values = getUnique(traces.flatMap((trace) => trace.x));
  const minValue = Math.min(...values);
  const isLogScale = minValue > 0 && Math.max(...values) >= MIN_LOG_AXIS_RATIO * minValue;
  return createAxis(parameter.name, {
    type: isLogScale ? "log" : "linear",
    tickvals: values,
    ticktext: values.map(String),
  });
}

function drawParameterCharts() {
  // Option 0 is the mean over all subjects, for which `selectedSubject` is undefined.
  const selectedSubject = chartData.subjects[getElement("swept-speaker").value - 1];
  const subjects = selectedSubject ? [selectedSubject] : chartData.subjects;
  const yTitle = `${chartData.metric_label} (%), ${selectedSubject?.name ?? "mean over speakers"}`;
  for (const [parameterIndex, parameter] of chartData.swept_parameters.entries()) {
    const traces = parameter.series.map((_, seriesIndex) => createSeriesTrace(parameter, seriesIndex, subjects));
    drawChart(`swept-${parameterIndex}`, traces, {
      xaxis: createParameterAxis(parameter, traces),
      yaxis: createAxis(yTitle, { rangemode: "tozero" }),
      ...createLegendLayout(traces.length),
    });
  }
}

/** Return an arm's mean loss: highlighted with its range over runs if it is in `selectedArms`, and grey if not. */
function createLossTraces({ arm, loss }, selectedArms) {
  const meanTrace = {
    mode: loss.step.length > 1 ? "lines" : "markers",
    name: escapeLabel(arm),
    x: loss.step,
    y: loss.mean,
  };
  if (!selectedArms.includes(arm)) {
    return [{ ...meanTrace, line: { color: UNSELECTED_ARM_COLOR, width: 1 }, showlegend: false, zorder: -1 }];
  }
  const color = getArmColor(arm);
  return [createBandTrace(loss.step, loss.min, loss.max, color), { ...meanTrace, line: { color }, marker: { color } }];
}

/** Draw the subject's training losses, with the y axis scaled to `selectedArms`. */
function drawLossChart(subject, selectedArms) {
  const trainedRows = subject.rates.filter((row) => row.loss);
  const selectedRows = trainedRows.filter((row) => selectedArms.includes(row.arm));
  const traces = trainedRows.flatMap((row) => createLossTraces(row, selectedArms));
  const maxLoss = Math.max(0, ...selectedRows.flatMap((row) => row.loss.max));
  const yScale = maxLoss > 0 ? { range: [0, 1.1 * maxLoss] } : { autorange: true, rangemode: "tozero" };
  drawChart("loss", traces, {
    xaxis: createAxis("Step"),
    yaxis: createAxis(`Training loss, ${subject.name}`, yScale),
    ...createLegendLayout(selectedArms.length),
  });
}

if (chartData.swept_parameters.length > 0) {
  const subjectNames = chartData.subjects.map((subject) => subject.name);
  setOptions(getElement("swept-speaker"), ["mean over speakers", ...subjectNames]);
  getElement("swept-speaker").addEventListener("input", drawParameterCharts);
  drawParameterCharts();
}
