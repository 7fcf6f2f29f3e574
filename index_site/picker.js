// The home page's picker. The texts come from picker/PROJECT.json; this only narrows the choices and fills in blanks.

const picker = document.getElementById("picker");
const form = picker.querySelector("form");
const fields = form.elements;
// Each narrows the ones after it. What the visitor has comes before what they can choose.
const AXES = ["torch", "cuda", "python", "arch", "version"];
// The address goes into shell lines, so only characters that are plain there are left as they are.
const root = new URL(".", location.href).href
  .replace(/\/$/, "")
  .replace(/[^\w:/.%-]/g, (char) => `%${char.charCodeAt(0).toString(16).toUpperCase().padStart(2, "0")}`);
const isSecure = location.protocol !== "http:" || ["localhost", "127.0.0.1", "[::1]"].includes(location.hostname);
const trusted = isSecure ? "" : ` --trusted-host ${location.hostname.replace(/[^\w.:-]/g, "")}`;

const projects = new Map();
let wanted = Object.fromEntries(new URLSearchParams(location.search));

async function cellsOf(project) {
  if (!projects.has(project)) {
    const response = await fetch(`picker/${project}.json`, { cache: "no-cache" });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    const data = await response.json();
    const cells = data.rows.flatMap(([version, torch, cuda, arch, onPypi, pythons, gpus, usage]) =>
      data.pythons[pythons].map((python) => (
        { version, torch, cuda, arch, onPypi, python, gpus: data.gpus[gpus], snippets: data.snippets[usage] }
      )));
    projects.set(project, cells);
  }
  return projects.get(project);
}

function choicesOn(axis, cells) {
  const values = [...new Set(cells.map((cell) => cell[axis]))];
  // Rows come newest version first, in an order that text cannot give.
  return axis === "version" ? values : values.sort((a, b) => b.localeCompare(a, "en", { numeric: true }));
}

function usualChoice(axis, cells, values) {
  if (axis === "cuda") return cells.find((cell) => cell.onPypi)?.cuda ?? values[0];
  if (axis === "python") return values.find((value) => !value.endsWith("t")) ?? values[0];
  return values[0];
}

function narrow(all) {
  for (const option of fields.gpu.options) {
    option.hidden = option.disabled = Boolean(option.value) && !all.some((cell) => cell.gpus.includes(option.dataset.capability));
  }
  const gpu = [...fields.gpu.options].find((option) => option.value === wanted.gpu && !option.disabled);
  fields.gpu.value = gpu?.value ?? "";
  let cells = all.filter((cell) => !gpu?.value || cell.gpus.includes(gpu.dataset.capability));
  for (const axis of AXES) {
    const values = choicesOn(axis, cells);
    fields[axis].replaceChildren(...values.map((value) => new Option(value)));
    fields[axis].value = values.includes(wanted[axis]) ? wanted[axis] : usualChoice(axis, cells, values);
    cells = cells.filter((cell) => cell[axis] === fields[axis].value);
  }
  return cells[0];
}

function filled(text, cell) {
  const blanks = { ...cell, root, trusted, cuda: cell.cuda.replace(".", ""), python: cell.python.replace("t", "") };
  return text
    .replace(/^@off-pypi@(.*\n?)/gm, cell.onPypi ? "" : "$1")
    .replace(/@(root|trusted|version|torch|cuda|python|arch)@/g, (_, name) => blanks[name]);
}

function show(id, text, copyable) {
  document.getElementById(id).textContent = text;
  picker.querySelector(`[data-copies=${id}]`).disabled = !copyable;
}

async function update() {
  const project = fields.package.value;
  let cell;
  let absence = project ? "Every wheel of this package is yanked." : "Choose a package.";
  try {
    const cells = project ? await cellsOf(project) : [];
    if (project !== fields.package.value) return; // another was picked meanwhile
    cell = narrow(cells);
  } catch (error) {
    narrow([]);
    absence = `The list of wheels could not be loaded: ${error.message}.`;
  }
  const tool = fields.tool.value + (fields.new.checked ? "-new" : "");
  if (tool.startsWith("docker") && cell?.python.endsWith("t")) {
    show("command", "Docker has no official image of a free-threaded Python. Run the pip command in your own.", false);
  } else {
    show("command", cell ? filled(cell.snippets[tool], cell) : absence, cell);
  }
  show("auto", cell ? filled(cell.snippets.auto, cell) : absence, cell);
  document.getElementById("coverage").href = project ? `packages/${project}.html` : "#packages";
  const chosen = [...new FormData(form)].filter(([, value]) => value);
  if (cell) history.replaceState(null, "", `?${new URLSearchParams(chosen)}`);
}

async function copy(button) {
  const source = document.getElementById(button.dataset.copies);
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

form.addEventListener("change", () => {
  // What is shown stays, so that picking another package does not move the visitor's torch.
  wanted = { ...wanted, ...Object.fromEntries(new FormData(form)) };
  update();
});
for (const button of picker.querySelectorAll("[data-copies]")) button.addEventListener("click", () => copy(button));

const named = [...fields.package.options].find((option) => [option.value, option.text].includes(wanted.package));
fields.package.value = named?.value ?? picker.dataset.first;
fields.tool.value = wanted.tool ?? "pip";
fields.new.checked = "new" in wanted;
picker.hidden = false;
update();
