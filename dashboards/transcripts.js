// The per-speaker section: confusion tables and word-aligned transcripts for two arms.
// `SubjectTranscripts` in report/html/transcripts.py documents the data. Only the selected subject's JSON is parsed.

const INITIAL_RECORDING_COUNT = 10;
const RECORDING_COUNT_INCREMENT = 50;
const MAX_INSERTED_WORDS = 5;
const RIGHT_TO_LEFT_SCRIPT = /[\p{Script=Arabic}\p{Script=Hebrew}]/u;

const transcriptElements = document.querySelectorAll("script.transcripts");
let subjectTranscripts;
let recordingLimit;

/** Return the comparator arm and the treatment arm, in that order. */
function getSelectedArms() {
  return ["comparator-arm", "treatment-arm"].map((id) => chartData.arms[getElement(id).value]);
}

function getRuns(recording, selectedArm) {
  const runs = recording.transcripts.map(([arm, seed, fold, errors, edits]) => ({ arm, seed, fold, errors, edits }));
  return runs.filter((run) => run.arm === selectedArm);
}

/** Whether two runs have the same seed and fold. A run with no seed, such as zero-shot, pairs with every run. */
function arePaired(a, b) {
  return a.seed === "" || b.seed === "" || (a.seed === b.seed && a.fold === b.fold);
}

/** Return each arm's runs on `recording`, without those that have no paired run in the other arm. */
function pairRuns(recording, [comparatorArm, treatmentArm]) {
  const comparatorRuns = getRuns(recording, comparatorArm);
  const treatmentRuns = getRuns(recording, treatmentArm);
  const keepPaired = (runs, otherRuns) => runs.filter((run) => otherRuns.some((other) => arePaired(run, other)));
  return {
    recording,
    comparatorRuns: keepPaired(comparatorRuns, treatmentRuns),
    treatmentRuns: keepPaired(treatmentRuns, comparatorRuns),
  };
}

/** Return the treatment arm's mean error count minus the comparator arm's. */
function computeErrorDifference({ comparatorRuns, treatmentRuns }) {
  const computeMeanErrors = (runs) => computeMean(runs.map((run) => run.errors));
  return computeMeanErrors(treatmentRuns) - computeMeanErrors(comparatorRuns);
}

/** Whether the recording's ID, its reference or an erroneous hypothesis word contains the lower-case `query`. */
function matchesQuery({ recording, comparatorRuns, treatmentRuns }, query) {
  const edits = [...comparatorRuns, ...treatmentRuns].flatMap((run) => run.edits);
  const hypothesisWords = edits.map(([, , hypothesisWord]) => hypothesisWord);
  // A reference that is aligned by character is stored with a space between characters.
  const unspacedReference = recording.reference.replaceAll(" ", "");
  const texts = [recording.id, recording.reference, unspacedReference, ...hypothesisWords];
  return texts.join("\n").toLowerCase().includes(query);
}

/** Join words, truncating a long insertion such as a decoder loop. */
function joinWords(words) {
  if (words.length <= MAX_INSERTED_WORDS + 1) {
    return words.join(" ");
  }
  return `${words.slice(0, MAX_INSERTED_WORDS).join(" ")} … ${words.length - MAX_INSERTED_WORDS} more`;
}

/**
 * Apply `edits` to the reference, and return 2n + 1 cells for its n words.
 * Cell 2i holds the words inserted before reference word i, and cell 2i + 1 holds that word or its substitute.
 */
function alignCells(referenceWords, edits) {
  const cells = [{ words: [], editType: "inserted" }];
  for (const word of referenceWords) {
    cells.push({ words: [word], editType: "" }, { words: [], editType: "inserted" });
  }
  for (const [index, referenceWord, hypothesisWord] of edits) {
    if (referenceWord === "") {
      cells[2 * index].words.push(hypothesisWord);
    } else if (hypothesisWord === "") {
      cells[2 * index + 1] = { words: [referenceWord], editType: "deleted" };
    } else {
      cells[2 * index + 1] = { words: [hypothesisWord], editType: "substituted" };
    }
  }
  return cells.map(({ words, editType }) => ({ text: joinWords(words), editType }));
}

function formatRunsLabel(runs) {
  const { arm } = runs[0];
  const seeds = getUnique(runs.map((run) => run.seed)).filter((seed) => seed !== "");
  if (seeds.length === 0) {
    return arm;
  }
  return `${arm}, ${seeds.length > 1 ? "seeds" : "seed"} ${seeds.join(" ")}`;
}

/** Return one aligned row for each distinct hypothesis among one arm's runs, labelled with its seeds. */
function alignHypotheses(referenceWords, runs) {
  const runsByEdits = new Map();
  for (const run of runs) {
    const key = JSON.stringify(run.edits);
    runsByEdits.set(key, [...(runsByEdits.get(key) ?? []), run]);
  }
  return [...runsByEdits.values()].map((identicalRuns) => ({
    label: formatRunsLabel(identicalRuns),
    cells: alignCells(referenceWords, identicalRuns[0].edits),
  }));
}

/** Serialise the set of distinct cells in one column of `rows`, so that two sets can be compared. */
function serializeColumn(rows, columnIndex) {
  const cells = rows.map((row) => JSON.stringify(row.cells[columnIndex]));
  return JSON.stringify(getUnique(cells).sort());
}

function createAlignmentTable({ recording, comparatorRuns, treatmentRuns }) {
  const referenceWords = recording.reference.split(" ").filter((word) => word !== "");
  const referenceRow = { label: "reference", cells: alignCells(referenceWords, []) };
  const comparatorRows = alignHypotheses(referenceWords, comparatorRuns);
  const treatmentRows = alignHypotheses(referenceWords, treatmentRuns);
  const rows = [referenceRow, ...comparatorRows, ...treatmentRows];

  const rowElements = rows.map((row) => createElement("tr", {}, createElement("th", {}, row.label)));
  for (const columnIndex of referenceRow.cells.keys()) {
    const cells = rows.map((row) => row.cells[columnIndex]);
    if (cells.every((cell) => cell.text === "")) {
      continue;
    }
    const armsDiffer = serializeColumn(comparatorRows, columnIndex) !== serializeColumn(treatmentRows, columnIndex);
    for (const [rowIndex, cell] of cells.entries()) {
      const cellElement = createElement("td", { className: cell.editType }, cell.text);
      cellElement.classList.toggle("differs", armsDiffer);
      rowElements[rowIndex].append(cellElement);
    }
  }
  const dir = RIGHT_TO_LEFT_SCRIPT.test(recording.reference) ? "rtl" : "ltr";
  return createElement("table", { dir }, ...rowElements);
}

function createDifferenceLabel(errorDifference) {
  if (errorDifference === 0) {
    return createElement("span", { className: "change" }, "no change");
  }
  const isImprovement = errorDifference < 0;
  const count = Number(Math.abs(errorDifference).toFixed(2));
  const unit = chartData.metric === "WER" ? "word" : "character";
  const text = `${count} ${isImprovement ? "fewer" : "more"} ${unit} ${count === 1 ? "error" : "errors"}`;
  return createElement("span", { className: isImprovement ? "change better" : "change worse" }, text);
}

function createRecordingView(pairing) {
  const { id, audio } = pairing.recording;
  const header = createElement("p", {}, createDifferenceLabel(pairing.errorDifference));
  header.append(createElement("span", { className: "id note" }, id));
  if (audio) {
    header.append(createElement("audio", { controls: true, preload: "none", src: audio }));
  }
  return createElement("div", { className: "recording" }, header, createAlignmentTable(pairing));
}

/** Show the recordings that match the filter text, largest absolute difference in errors first. */
function updateRecordings() {
  const query = getElement("recording-filter").value.trim().toLowerCase();
  const arms = getSelectedArms();
  const matches = subjectTranscripts.recordings
    .map((recording) => pairRuns(recording, arms))
    .filter((pairing) => pairing.comparatorRuns.length > 0 && matchesQuery(pairing, query))
    .map((pairing) => ({ ...pairing, errorDifference: computeErrorDifference(pairing) }))
    .sort((a, b) => Math.abs(b.errorDifference) - Math.abs(a.errorDifference));
  const visibleMatches = matches.slice(0, recordingLimit);
  getElement("recordings").replaceChildren(...visibleMatches.map(createRecordingView));
  fitTables();

  let status = `${visibleMatches.length} of ${matches.length} recordings. Differences are means over paired runs.`;
  const omittedCount = subjectTranscripts.omitted_count;
  if (omittedCount > 0) {
    status += ` To limit its size, this file omits the ${omittedCount} that differ least from the baseline.`;
  }
  getElement("recordings-status").value = status;
  getElement("show-more").hidden = visibleMatches.length === matches.length;
}

/** Return a row of a confusion table. `cellTag` is "th" or "td". */
function createConfusionRow(cellTag, reference, hypothesis, frequency) {
  const textCells = [reference, hypothesis].map((text) => createElement(cellTag, { className: "text" }, text));
  return createElement("tr", {}, ...textCells, createElement(cellTag, {}, frequency));
}

function createConfusionTable(subject, arm) {
  const confusions = subjectTranscripts.confusions.filter((confusion) => confusion.arm === arm);
  const rows = confusions.map(({ reference, hypothesis, count, total }) =>
    createConfusionRow("td", reference || "(insertion)", hypothesis || "(deletion)", `${count} of ${total}`),
  );
  let caption = arm;
  if (rows.length === 0) {
    caption += arm in subject.test_set_ids ? ": no errors" : ": no results";
  }
  const headerRow = createConfusionRow("th", "reference", "hypothesis", "transcripts");
  return createElement("table", { className: "data-table" }, createElement("caption", {}, caption), headerRow, ...rows);
}

function updateSpeakerDetails() {
  const subjectIndex = getElement("speaker").value;
  const subject = chartData.subjects[subjectIndex];
  const arms = getSelectedArms();
  if (getElement("loss")) {
    drawLossChart(subject, arms);
  }
  if (transcriptElements.length > 0) {
    subjectTranscripts = JSON.parse(transcriptElements[subjectIndex].textContent);
    recordingLimit = INITIAL_RECORDING_COUNT;
    getElement("confusions").replaceChildren(...arms.map((arm) => createConfusionTable(subject, arm)));
    updateRecordings();
  }
}

function initializeArmSelector(id, selectedArm) {
  setOptions(getElement(id), chartData.arms);
  getElement(id).value = chartData.arms.indexOf(selectedArm);
}

function initializeSpeakerDetails() {
  const subjectNames = chartData.subjects.map((subject) => subject.name);
  setOptions(getElement("speaker"), subjectNames);
  initializeArmSelector("treatment-arm", treatmentArms[0] ?? comparedArms[0]);
  initializeArmSelector("comparator-arm", chartData.baseline);
  for (const id of ["speaker", "treatment-arm", "comparator-arm"]) {
    getElement(id).addEventListener("input", updateSpeakerDetails);
  }
  // These two controls are absent if the results have no transcripts.
  getElement("recording-filter")?.addEventListener("input", updateRecordings);
  getElement("show-more")?.addEventListener("click", () => {
    recordingLimit += RECORDING_COUNT_INCREMENT;
    updateRecordings();
  });
  updateSpeakerDetails();
}

initializeSpeakerDetails();
