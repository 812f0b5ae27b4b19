// The selected hyperparameter study: its optimisation history, parameter importances and table of candidates.

// Marker styles, by state, for candidates that have no final score.
const UNSCORED_MARKERS = {
  stopped: { symbol: "line-ew-open", color: NEUTRAL_COLOR },
  failed: { symbol: "x-thin-open", color: TEXT_COLOR },
  running: { symbol: "circle-open", color: NEUTRAL_COLOR },
};
const DEFAULT_IMPORTANCE_NOTE = getElement("importance-note")?.textContent;

function getCandidatesInState(study, state) {
  return study.candidates.filter((candidate) => candidate.state === state);
}

function formatCandidateHoverText({ number, values }) {
  return escapeLabel(`candidate ${number}: ${values.join(", ")}`);
}

function createBestScoreTrace(study) {
  return {
    mode: "lines",
    name: "best so far",
    x: study.best_scores.map(([number]) => number),
    y: study.best_scores.map(([, wer]) => toPercent(wer)),
    line: { shape: "hv", color: getArmColor(study.arm) },
    hoverinfo: "skip",
  };
}

function createScoredTrace(study) {
  const candidates = getCandidatesInState(study, "scored");
  return {
    mode: "markers",
    name: "scored",
    x: candidates.map((candidate) => candidate.number),
    y: candidates.map((candidate) => toPercent(candidate.stage_wers.at(-1))),
    marker: {
      color: getArmColor(study.arm),
      symbol: candidates.map((candidate) => (candidate.is_winner ? "star" : "circle")),
      size: candidates.map((candidate) => (candidate.is_winner ? 15 : 7)),
      opacity: 1,
    },
    hoverinfo: "y+text",
    hovertext: candidates.map(formatCandidateHoverText),
    yhoverformat: ".1f",
    cliponaxis: false,
  };
}

/** Return a trace of the candidates in `state`, on a separate axis below the scores. */
function createUnscoredTrace(study, state) {
  const candidates = getCandidatesInState(study, state);
  return {
    mode: "markers",
    name: state,
    yaxis: "y2",
    x: candidates.map((candidate) => candidate.number),
    y: candidates.map(() => 0),
    marker: { ...UNSCORED_MARKERS[state], size: 8, line: { width: 2 } },
    hoverinfo: "text",
    hovertext: candidates.map(formatCandidateHoverText),
  };
}

function drawHistoryChart(study) {
  const unscoredTraces = Object.keys(UNSCORED_MARKERS).map((state) => createUnscoredTrace(study, state));
  const hasScores = getCandidatesInState(study, "scored").length > 0;
  const xaxis = createAxis(`Candidate (${study.name})`, { anchor: "y2", range: [0.5, study.candidate_count + 0.5] });
  if (study.candidate_count < 12) {
    xaxis.dtick = 1; // Plotly would choose fractional ticks.
  }
  const legendLayout = createLegendLayout(1);
  legendLayout.legend.orientation = "h";
  drawChart("search-history", [createBestScoreTrace(study), createScoredTrace(study), ...unscoredTraces], {
    xaxis,
    yaxis: createAxis("Development WER (%), optimistic", { domain: [0.14, 1], showticklabels: hasScores }),
    yaxis2: createAxis("", { domain: [0, 0.08], showgrid: false, tickvals: [0], ticktext: ["no score"] }),
    ...legendLayout,
  });
}

/** Draw the parameter importances, or show the reason that there are none. */
function drawImportanceChart(study) {
  const hasImportances = study.importances.length > 0;
  getElement("importance-note").textContent = hasImportances ? DEFAULT_IMPORTANCE_NOTE : study.no_importance_reason;
  getElement("search-importance").parentElement.hidden = !hasImportances;
  if (!hasImportances) {
    return;
  }
  const trace = {
    type: "bar",
    orientation: "h",
    x: study.importances.map(([, importance]) => toPercent(importance)),
    y: study.importances.map(([name]) => escapeLabel(name)),
    width: 0.5,
    marker: { color: NEUTRAL_COLOR },
    hoverinfo: "x",
    xhoverformat: ".0f",
  };
  drawChart("search-importance", [trace], {
    xaxis: createAxis("fANOVA importance (%)", { range: [0, 100] }),
    yaxis: createAxis("", { type: "category", autorange: "reversed", showgrid: false, ticklabelstandoff: 6 }),
    height: createLegendLayout(1).height,
  });
}

function formatCandidateState({ is_winner, state, error }) {
  if (is_winner) {
    return "winner";
  }
  return error ? `${state}: ${error}` : state;
}

/** Return a row of the candidates table. `cellTag` is "th" or "td". Only `texts` are left-aligned. */
function createCandidateTableRow(cellTag, number, texts, stageValues) {
  const textCells = texts.map((text) => createElement(cellTag, { className: "text" }, text));
  const stageCells = stageValues.map((value) => createElement(cellTag, {}, value));
  return createElement("tr", {}, createElement(cellTag, {}, number), ...textCells, ...stageCells);
}

function createCandidateRow(candidate, stageCount) {
  const stageValues = candidate.stage_wers.slice(0, stageCount).map((wer) => toPercent(wer).toFixed(1));
  while (stageValues.length < stageCount) {
    stageValues.push("");
  }
  const texts = [formatCandidateState(candidate), ...candidate.values];
  const row = createCandidateTableRow("td", candidate.number, texts, stageValues);
  row.classList.toggle("winner", candidate.is_winner);
  return row;
}

function updateCandidateTable(study) {
  const parameterNames = study.ranges.map(([name]) => name);
  const headerRow = createCandidateTableRow("th", "candidate", ["state", ...parameterNames], study.stage_labels);
  const rows = study.candidates.map((candidate) => createCandidateRow(candidate, study.stage_labels.length));
  getElement("candidates").replaceChildren(createElement("thead", {}, headerRow), createElement("tbody", {}, ...rows));
  fitTables();
}

function updateStudyView() {
  const study = chartData.studies[getElement("study").value];
  getElement("search-space").value = study.ranges.map(([name, range]) => `${name} in ${range}`).join("; ");
  drawHistoryChart(study);
  drawImportanceChart(study);
  updateCandidateTable(study);
}

if (chartData.studies.length > 0) {
  const studyNames = chartData.studies.map((study) => study.name);
  setOptions(getElement("study"), studyNames);
  getElement("study").addEventListener("input", updateStudyView);
  updateStudyView();
}
