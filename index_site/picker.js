// The home page's picker. The texts come from assets/picker.json and picker/PROJECT.json; this fills in their blanks.
// A field that shows a value changes only when the visitor changes it, or presses the button for the nearest wheel.

import { root } from "./address.js";
import {
  AXES, NO_TORCH, cudaTag, isOnPypi, loadCells, loadSettings, nearestTo, needsNoTorch, newestFirst, settings, wheelFor,
  whyAbsent, whyImpossible,
} from "./wheels.js";

const form = document.getElementById("picker");
const fields = form.elements;
const byId = (id) => document.getElementById(id);
const element = (tag, properties) => Object.assign(document.createElement(tag), properties);
const unique = (values) => [...new Set(values)];

const isSecure = location.protocol !== "http:" || ["localhost", "127.0.0.1", "[::1]"].includes(location.hostname);
const trusted = isSecure ? [] : ["--trusted-host", location.hostname.replace(/[^\w.:-]/g, "")];
const retiredPaths = JSON.parse(form.dataset.retired);

const query = new URLSearchParams(location.search);
// A link may have a whole version, such as 2.8.0+cu128, or a CUDA as cu128.
const linked = Object.fromEntries(Object.keys(AXES).map((axis) => {
  const value = (query.get(axis) ?? "").replace(/^cu(\d\d)(\d+)$/, "$1.$2");
  return [axis, value.match(/^\d+\.\d+t?/)?.[0] ?? value];
}));
const chosenAxes = new Set(Object.keys(AXES).filter((axis) => linked[axis]));
let updates = 0;

async function loadPick(row) {
  const [packageField, versionField] = row.querySelectorAll("select");
  const [project, name] = [packageField.value, packageField.selectedOptions[0].text];
  return { project, name, cells: await loadCells(project), versionField, version: versionField.value };
}

function setOptions(field, options, value) {
  field.replaceChildren(...options);
  field.value = value;
}

function showFields(picks) {
  const setup = { gpu: fields.gpu.selectedOptions[0].dataset.capability, gpuName: fields.gpu.value };
  for (const axis of Object.keys(AXES)) setup[axis] = fields[axis].value || linked[axis];
  const cells = picks.flatMap((pick) => pick.cells);
  fields.torch.disabled = picks.length > 0 && picks.every(needsNoTorch);
  if (fields.torch.disabled) setup.torch = NO_TORCH;
  else if (setup.torch === NO_TORCH) setup.torch = "";
  // Most machines are x86_64, so another CPU is never chosen for the visitor while that one has any wheel.
  if (cells.some((cell) => cell.arch === "x86_64")) setup.arch ||= "x86_64";
  const known = [...cells, ...settings.builds];
  const defaults = picks.length ? nearestTo(setup, picks, chosenAxes) ?? known[0] : {};
  for (const axis of Object.keys(AXES)) {
    setup[axis] ||= defaults[axis] ?? "";
    const values = unique([...known.map((build) => build[axis]).filter((value) => value !== NO_TORCH), setup[axis]]);
    const options = values.sort(newestFirst).map((value) => new Option(value === NO_TORCH ? "not needed" : value, value));
    setOptions(fields[axis], options, setup[axis]);
  }
  for (const { cells, version, versionField } of picks) {
    const versions = unique([...cells.map((cell) => cell.version), version]).filter(Boolean);
    setOptions(versionField, [new Option("Newest", ""), ...versions.map((value) => new Option(value))], version);
  }
  return setup;
}

const labelOf = ({ cuda, torch }) => cudaTag(cuda) + (torch === NO_TORCH ? "" : `torch${torch}`);
const pathOf = ({ cuda, torch }) => cudaTag(cuda) + (torch === NO_TORCH ? "" : `/torch${torch}`);

function blanksOf(cells) {
  const items = (cell, name) =>
    (cell.blanks[name] ?? []).map((item) => item.replaceAll("@version@", cell.version).replaceAll("@label@", labelOf(cell)));
  return (name) => (name === "trusted" ? trusted : unique(cells.flatMap((cell) => items(cell, name))));
}

function filled(text, itemsOf, setup) {
  const python = setup.python.replace("t", "");
  const index = `${root}/${pathOf(setup)}/simple/`;
  const values = { ...setup, root, python, index, subdir: settings.condaSubdirs[setup.arch], "wheels-only": !itemsOf("sdists").length };
  return text
    .replace(/(\s)@(?!root|torch@|cuda|python|arch|wheels-only)([a-z-]+)@/g, (_, space, name) =>
      itemsOf(name).map((item) => space + item).join(""))
    .replaceAll("cu@cuda@", cudaTag(setup.cuda))
    .replace(/@(root|torch|cuda|python|arch|index|subdir|wheels-only)@/g, (_, name) => values[name]);
}

function paragraph({ text, link }) {
  const shown = element("p", { textContent: text });
  if (link) shown.append(" ", element("a", { href: link, text: "Details" }));
  return shown;
}

function showText(id, text) {
  byId(id).textContent = text;
  form.querySelector(`[data-copies=${id}]`).disabled = !text;
}

function showAbsence(reasons) {
  byId("reasons").replaceChildren(...reasons.map(paragraph));
  showText("command", "");
  byId("absence").hidden = false;
  byId("answer").hidden = byId("nearest").hidden = true;
}

function showNearest(setup, picks) {
  const nearest = nearestTo(setup, picks, chosenAxes);
  if (!nearest) {
    const what = picks.length > 1 ? "all these packages together" : "a wheel of it";
    byId("reasons").append(paragraph({ text: `No other torch or Python has ${what}${setup.gpu ? " for that GPU" : ""}.` }));
    return;
  }
  const axes = Object.keys(AXES).filter((axis) => nearest[axis] !== setup[axis]);
  const versions = picks.filter((pick) => !wheelFor(pick, nearest)).map((pick) => [pick, wheelFor(pick, nearest, "").version]);
  const changes = [
    ...axes.map((axis) => `${AXES[axis].name} ${nearest[axis]}`),
    ...versions.map(([pick, version]) => `${pick.name} ${version}`),
  ];
  byId("nearest").textContent = `Use the nearest: ${changes.join(", ")}`;
  byId("nearest").hidden = false;
  byId("nearest").onclick = async () => {
    for (const axis of axes) fields[axis].value = nearest[axis];
    for (const [pick, version] of versions) pick.versionField.value = version;
    await update();
    byId("command").focus();
  };
}

// Returns what the visitor should know before copying: that the channel is retired, or that Newest is not the newest.
function warningsFor(setup, picks) {
  const warnings = [];
  if (retiredPaths.includes(pathOf(setup))) {
    warnings.push({ text: "This torch and CUDA are retired here: their wheels stay, but no new ones are built." });
  }
  for (const pick of picks.filter((pick) => !pick.version)) {
    const [newest, found] = [pick.cells[0].version, wheelFor(pick, setup).version];
    if (found !== newest) {
      const { text, link } = whyAbsent({ ...pick, version: newest }, setup);
      warnings.push({ text: `This is ${pick.name} ${found}, and not the newest. ${text}`, link });
    }
  }
  return warnings;
}

// Returns a pick for each package of ours that the picked wheels need, unless the visitor has picked it too.
async function loadNeeds(setup, picks) {
  const needs = new Map(picks.flatMap((pick) => wheelFor(pick, setup)?.needs ?? []));
  for (const pick of picks) needs.delete(pick.project);
  return Promise.all([...needs].map(async ([project, version]) =>
    ({ project, name: project, version, cells: await loadCells(project) })));
}

function showCommand(setup, picks, needs) {
  const tool = fields.tool.value;
  const lacking = [...picks, ...needs].filter((pick) => !wheelFor(pick, setup));
  if (lacking.length) {
    const impossible = whyImpossible(setup, picks);
    showAbsence(impossible ? [{ text: `Not possible: ${impossible}.` }] : lacking.map((pick) => whyAbsent(pick, setup)));
    if (!needs.includes(lacking[0])) showNearest(setup, picks);
    return;
  }
  if (["docker", "pixi"].includes(tool) && setup.python.endsWith("t")) {
    showAbsence([{ text: "This text has no form for a free-threaded Python. Run the pip command in your own." }]);
    return;
  }
  const itemsOf = blanksOf([...picks, ...needs].map((pick) => wheelFor(pick, setup)));
  const hasTorch = setup.torch !== NO_TORCH;
  const texts = hasTorch ? settings.texts[isOnPypi(setup) ? "onPypi" : "offPypi"] : settings.texts.noTorch;
  const [howToUse, aboutTorch] = settings.notes[tool];
  const replacing = itemsOf("bare").length ? texts.replacing[tool] ?? "" : "";
  const exports = tool === "docker" ? [] : itemsOf("exports");
  showText("command", filled(texts[tool], itemsOf, setup));
  showText("replacing", filled(replacing, itemsOf, setup));
  showText("exports", exports.join("\n"));
  byId("when-replacing").textContent = texts.replacing.when;
  byId("replacing-step").hidden = !replacing;
  byId("exports-step").hidden = !exports.length;
  byId("warnings").replaceChildren(...warningsFor(setup, picks).map(paragraph));
  const notes = [howToUse, hasTorch && aboutTorch, ...itemsOf("notes")].filter(Boolean);
  byId("notes").replaceChildren(...notes.map((text) => paragraph({ text })));
  byId("absence").hidden = true;
  byId("answer").hidden = false;
}

function showScript(setup, picks) {
  // A version is named only if the index has it, since one from the address bar could be any text.
  const pin = (pick) => (pick.cells.some((cell) => cell.version === pick.version) ? `==${pick.version}` : "");
  const names = unique(picks.map((pick) => pick.name + pin(pick)));
  const knowsAddress = decodeURIComponent(form.dataset.url) === decodeURIComponent(root);
  const words = [...(names.length ? names : ["PACKAGE"]), ...(knowsAddress ? [] : ["--index", root])];
  showText("auto", filled(settings.texts.onPypi.auto, () => words, setup));
}

function problemWith(picks) {
  const unknown = [...byId("picked").children].find((row) => row.dataset.unknown);
  if (unknown) return `This index has no package ${unknown.dataset.unknown}.`;
  if (!picks.length) return "Choose a package.";
  return unique(picks.map((pick) => pick.project)).length < picks.length ? "A package is chosen twice." : null;
}

async function update() {
  const number = ++updates;
  const isOutdated = () => number !== updates; // the visitor has changed something since
  for (const id of ["command", "replacing", "exports", "auto"]) showText(id, "");
  const rows = [...byId("picked").children].filter((row) => row.querySelector("select").value);
  try {
    const [, ...picks] = await Promise.all([settings ?? loadSettings(), ...rows.map(loadPick)]);
    if (isOutdated()) return;
    const setup = showFields(picks);
    const needs = await loadNeeds(setup, picks);
    if (isOutdated()) return;
    showScript(setup, picks);
    const links = picks.map((pick) => element("a", { href: `packages/${pick.project}.html`, text: `All wheels of ${pick.name}` }));
    byId("coverage").replaceChildren(...links);
    const problem = problemWith(picks);
    if (problem) return showAbsence([{ text: problem }]);
    showCommand(setup, picks, needs);
    history.replaceState(null, "", `?${new URLSearchParams(new FormData(form))}`);
  } catch (error) {
    if (!isOutdated()) showAbsence([{ text: `The list of wheels could not be loaded: ${error.message}.` }]);
  }
}

function addPackage(name, version) {
  const row = byId("package-row").content.firstElementChild.cloneNode(true);
  const [packageField, versionField] = row.querySelectorAll("select");
  const normalised = name.toLowerCase().replace(/[_.]/g, "-");
  const option = [...packageField.options].find(({ value, text }) => [value, text].includes(normalised));
  packageField.value = option?.value ?? "";
  if (!option) row.dataset.unknown = name;
  setOptions(versionField, [new Option(version || "Newest", version)], version);
  packageField.addEventListener("change", () => {
    versionField.value = ""; // it was a version of the other package
    delete row.dataset.unknown;
  });
  row.querySelector("button").addEventListener("click", () => {
    row.remove();
    byId("add").focus();
    update();
  });
  byId("picked").append(row);
  return packageField;
}

// By its compute capability, or by a name such as nvidia-smi's. One that we do not know stays in the list, with no wheel.
function setGpu(name) {
  const words = ` ${name.toLowerCase().replace(/[\s-]+/g, " ").replace(/\b(rtx|gtx) ?(\d0)[5-9]0[a-z]*\b/, "$1 $2 series")} `;
  const named = (option) => words.includes(` ${option.value.toLowerCase()} `) || option.dataset.capability === name;
  const option = [...fields.gpu.options].find(named) ?? fields.gpu.appendChild(new Option(name));
  if (option.value) option.dataset.capability ??= "unknown";
  option.selected = true;
}

async function copy(button) {
  const source = byId(button.dataset.copies);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
  } catch {
    // There is no clipboard on plain http.
    getSelection().selectAllChildren(source);
    button.textContent = "Ctrl+C";
  }
  setTimeout(() => { button.textContent = "Copy"; }, 2000);
}

form.addEventListener("change", (event) => {
  chosenAxes.add(event.target.name);
  update();
});
byId("add").addEventListener("click", () => addPackage("", "").focus());
for (const button of form.querySelectorAll("[data-copies]")) button.addEventListener("click", () => copy(button));

const named = query.has("package") ? query.getAll("package") : [form.dataset.first];
named.forEach((name, number) => addPackage(name, query.getAll("version")[number] ?? ""));
setGpu(query.get("gpu") ?? "");
fields.tool.value = query.get("tool") ?? "pip";
form.hidden = false;
update();
