// The speaker and arm filters. They apply to every table that has a `speaker` or an `arm` column, and to every speaker
// menu. overview.js applies them to its charts.

const armSelections = listArmSelections();

/** Return the entries of the arm selector, each with its label and the arms that it shows. */
function listArmSelections() {
  const selections = [];
  if (treatmentArms.length > 0 && treatmentArms.length < comparedArms.length) {
    selections.push({ label: "all trained arms", arms: treatmentArms });
  }
  if (comparedArms.length > 1) {
    selections.push({ label: "all arms", arms: comparedArms });
  }
  for (const arm of comparedArms) {
    selections.push({ label: arm, arms: [arm] });
  }
  return selections;
}

/** Return the arms whose differences from the baseline are shown. */
function getFilteredArms() {
  return armSelections[getElement("arm-selection").value].arms;
}

/** Return the arms whose error rates are shown: the filtered arms, the baseline and the zero-shot arm. */
function getFilteredRateArms() {
  const arms = new Set([...getFilteredArms(), chartData.baseline, chartData.zero_shot_arm]);
  return chartData.arms.filter((arm) => arms.has(arm));
}

function getSpeakerQuery() {
  return getElement("speaker-filter").value.trim().toLowerCase();
}

/** Return the subjects whose name or group contains the filter text. */
function filterSubjects() {
  const query = getSpeakerQuery();
  return chartData.subjects.filter((subject) => `${subject.name}\n${subject.group}`.toLowerCase().includes(query));
}

/** Return the labels that tables use for the arms that are not in `visibleArms`, with and without a part. */
function getHiddenArmLabels(visibleArms) {
  const parts = getUnique(chartData.subjects.map((subject) => subject.part));
  const hiddenArms = chartData.arms.filter((arm) => !visibleArms.includes(arm));
  return new Set(hiddenArms.flatMap((arm) => [arm, ...parts.map((part) => `${arm} (${part})`)]));
}

/** Return a predicate on the text of a `speaker` cell. A search that all speakers share matches every filter. */
function createSpeakerPredicate() {
  const query = getSpeakerQuery();
  const names = new Set(chartData.subjects.map((subject) => subject.name));
  const subjects = filterSubjects();
  return (label) => {
    if (names.has(label)) {
      return subjects.some((subject) => subject.name === label);
    }
    // This table has other parts than the analysis, or none.
    const hasSpeaker = subjects.some(({ speaker }) => label === speaker || label.startsWith(`${speaker} (`));
    return hasSpeaker || label.toLowerCase().includes(query) || /^\d+ speakers$/.test(label);
  };
}

function filterTableRows() {
  const matchesSpeaker = createSpeakerPredicate();
  for (const table of document.querySelectorAll(".data-table[id]:not(#candidates, #arms)")) {
    const headings = [...table.rows[0].cells].map((cell) => cell.textContent);
    const [speakerIndex, armIndex] = [headings.indexOf("speaker"), headings.indexOf("arm")];
    const hasBaselineRows = !table.closest("#differences, #power");
    const hiddenArms = getHiddenArmLabels(hasBaselineRows ? getFilteredRateArms() : getFilteredArms());
    for (const row of table.tBodies[0].rows) {
      if (row.classList.contains("row-note")) {
        row.hidden = row.previousElementSibling.hidden;
      } else {
        const isSpeakerHidden = speakerIndex >= 0 && !matchesSpeaker(row.cells[speakerIndex].textContent);
        row.hidden = isSpeakerHidden || hiddenArms.has(row.cells[armIndex]?.textContent);
      }
    }
  }
}

/** Hide the subjects that do not match from each speaker menu. Replace a hidden selection by the first match. */
function filterSpeakerMenus() {
  const names = new Set(chartData.subjects.map((subject) => subject.name));
  const matchingNames = new Set(filterSubjects().map((subject) => subject.name));
  for (const menu of document.querySelectorAll("#speaker, #curve-speaker, #swept-speaker")) {
    for (const option of menu.options) {
      option.hidden = names.has(option.textContent) && !matchingNames.has(option.textContent);
    }
    const firstMatch = [...menu.options].find((option) => matchingNames.has(option.textContent));
    if (firstMatch && menu.selectedOptions[0].hidden) {
      firstMatch.selected = true;
      menu.dispatchEvent(new Event("input"));
    }
  }
}

function initializeFilters() {
  const labels = armSelections.map((selection) => selection.label);
  setOptions(getElement("arm-selection"), labels);
  getElement("filters").addEventListener("input", () => {
    filterTableRows();
    filterSpeakerMenus();
    fitTables();
  });
  filterTableRows();
}

initializeFilters();
