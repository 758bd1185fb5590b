// The explorer's filters and list. Rows are rendered one page at a time, so that a large set loads quickly.

const PAGE_SIZE = 25;
const CASE_FILTERS = {
  all: { name: "All cases", test: () => true },
  regressed: { name: "Flips: regressed", test: (caseData, arm) => caseData.arms[arm]?.flip?.direction === "regressed" },
  improved: { name: "Flips: improved", test: (caseData, arm) => caseData.arms[arm]?.flip?.direction === "improved" },
  lower: { name: "Scored worse", test: (caseData, arm) => caseData.arms[arm]?.lower },
  higher: { name: "Scored better", test: (caseData, arm) => caseData.arms[arm]?.higher },
  unstable: { name: "Unstable", test: (caseData, arm) => caseData.arms[arm]?.unstable || caseData.arms.baseline?.unstable },
  errors: {
    name: "Errors",
    test: (caseData, arm) => caseData.calls.some(([name, , , , error]) => error && [arm, "baseline"].includes(name)),
  },
};
const SORT_ORDER = ["regressed", "errors", "lower", "improved", "higher", "all"];

const getById = (id) => document.getElementById(id);
const [searchInput, filterSelect, sliceSelect, armChoice, caseList, moreButton] = ["search", "kind", "slice", "arm", "list", "more"].map(getById);
const cases = JSON.parse(getById("data").textContent);
let visibleCases = [];

function hasSearchTerms(caseData, words) {
  caseData.searchText ??= [caseData.id, caseData.input, caseData.expected, ...caseData.slices, ...caseData.texts].join("\n").toLowerCase();
  return words.every((word) => caseData.searchText.includes(word));
}

function applyFilters() {
  const arm = armChoice.value;
  const words = searchInput.value.toLowerCase().match(/\S+/g);
  const searchMatches = cases.filter(
    (caseData) => (!sliceSelect.value || caseData.slices.includes(sliceSelect.value)) && (!words || hasSearchTerms(caseData, words)),
  );
  const filterCases = (value) => searchMatches.filter((caseData) => CASE_FILTERS[value].test(caseData, arm));
  for (const option of filterSelect.options) {
    option.text = `${CASE_FILTERS[option.value].name} (${filterCases(option.value).length.toLocaleString("en")})`;
  }
  const getRank = (caseData) => SORT_ORDER.findIndex((value) => CASE_FILTERS[value].test(caseData, arm));
  visibleCases = filterCases(filterSelect.value).sort((left, right) => getRank(left) - getRank(right));
  getById("count").textContent = `${visibleCases.length.toLocaleString("en")} of ${cases.length.toLocaleString("en")} cases`;
  caseList.replaceChildren();
  appendNextPage();
}

function appendNextPage() {
  const rows = visibleCases.slice(caseList.children.length, caseList.children.length + PAGE_SIZE).map((caseData) => renderCaseRow(caseData, armChoice.value));
  caseList.append(...rows);
  moreButton.hidden = caseList.children.length >= visibleCases.length;
  return rows;
}

function addPatternFilter(link, index) {
  const caseIds = new Set(JSON.parse(link.dataset.cases));
  const value = `pattern${index}`;
  CASE_FILTERS[value] = { name: `Pattern: ${link.dataset.name}`, test: (caseData, arm) => arm === link.dataset.arm && caseIds.has(caseData.id) };
  link.onclick = () => {
    [searchInput.value, sliceSelect.value, filterSelect.value, armChoice.value] = ["", "", value, link.dataset.arm];
    applyFilters();
  };
}

document.querySelectorAll("a.pattern").forEach(addPatternFilter);
for (const value of Object.keys(CASE_FILTERS)) filterSelect.add(new Option("", value));
for (const name of [...new Set(cases.flatMap((caseData) => caseData.slices))].sort()) sliceSelect.add(new Option(name, name));
for (const control of [searchInput, filterSelect, sliceSelect, armChoice]) control.oninput = applyFilters;
moreButton.onclick = () => appendNextPage()[0].firstChild.focus();
document.querySelectorAll(".command").forEach(addCopyButton);
applyFilters();
getById("explorer").hidden = false;
