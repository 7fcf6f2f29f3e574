// What the store has for a setup, which is a torch, CUDA, Python, CPU and GPU. A pick is a package and a version.

// What each is called, and how hard it is for a visitor to change.
export const AXES = {
  torch: { name: "torch", hardness: 3 },
  cuda: { name: "CUDA", hardness: 2 },
  python: { name: "Python", hardness: 4 },
  arch: { name: "CPU", hardness: 24 },
};
export const NO_TORCH = "none";

const documents = new Map();

async function load(path) {
  if (!documents.has(path)) {
    const response = await fetch(path, { cache: "no-cache" });
    if (!response.ok) throw new Error(`the server answered ${response.status}`);
    documents.set(path, await response.json());
  }
  return documents.get(path);
}

export let settings;

export async function loadSettings() {
  const data = await load("assets/picker.json");
  const builds = data.builds.flatMap(([torch, cuda, arch, onPypi, pythons]) =>
    pythons.split(" ").map((python) => ({ torch, cuda, arch, onPypi, python })));
  settings = { ...data, builds };
}

// The cells come newest version first.
export async function loadCells(project) {
  const data = await load(`picker/${project}.json`);
  return data.rows.flatMap(([version, torch, cuda, arch, pythons, outcome]) =>
    data.pythons[pythons].map((python) => ({ project, version, torch, cuda, arch, python, ...data.outcomes[outcome] })));
}

export const newestFirst = (a, b) => b.localeCompare(a, "en", { numeric: true });
export const needsNoTorch = (pick) => pick.cells.every((cell) => cell.torch === NO_TORCH);
export const cudaTag = (cuda) => `cu${cuda.replace(".", "")}`;

// A wheel that needs no torch fits beside any.
const matches = (cell, setup, axes = Object.keys(AXES)) =>
  axes.every((axis) => cell[axis] === setup[axis] || (axis === "torch" && cell.torch === NO_TORCH));
export const isOnPypi = (setup) =>
  settings.builds.some((build) => build.onPypi && matches(build, setup, ["torch", "cuda", "arch"]));
const cudaSupports = (cuda, gpu) => !settings.unsupportedGpus[cuda]?.includes(gpu);
const runsOn = (cell, gpu) => cell.state === "built" && (!gpu || (cell.gpus.includes(gpu) && cudaSupports(cell.cuda, gpu)));

function cellsFor(pick, setup, version = pick.version) {
  return pick.cells.filter((cell) => matches(cell, setup) && (!version || cell.version === version));
}

export const wheelFor = (pick, setup, version) => cellsFor(pick, setup, version).find((cell) => runsOn(cell, setup.gpu));

export function whyImpossible(setup, picks) {
  const { torch, cuda, arch, python, gpu, gpuName } = setup;
  if (gpu === "unknown") return `${gpuName} is not a GPU that this page knows`;
  if (gpu && !cudaSupports(cuda, gpu)) return `CUDA ${cuda} does not support the ${gpuName}`;
  const ofTorch = settings.builds.filter((build) => build.torch === torch);
  if (!ofTorch.length) return null; // it is newer or older than those that we know
  const seen = [...ofTorch, ...picks.flatMap((pick) => pick.cells).filter((cell) => cell.torch === torch)];
  if (!seen.some((build) => matches(build, setup, ["cuda", "arch"]))) {
    return `PyTorch has no torch ${torch} for CUDA ${cuda} on ${arch}`;
  }
  const hasPython = seen.some((build) => matches(build, setup, ["python", "arch"]));
  return hasPython ? null : `torch ${torch} does not support Python ${python} on ${arch}`;
}

// Returns a sentence on why the pick has no wheel for the setup, and the page that says more, if there is one.
export function whyAbsent(pick, setup) {
  const cells = cellsFor(pick, setup);
  const cell = ["built", "yanked", "failed", "missing", "skipped"]
    .map((state) => cells.find((candidate) => candidate.state === state))
    .find(Boolean);
  if (!cell) {
    const name = `${pick.name} ${pick.version}`.trim();
    const torch = setup.torch === NO_TORCH ? "" : `torch ${setup.torch}, `;
    const why = settings.unavailableCudas[setup.cuda]
      ?? `this index has no ${name} for ${torch}CUDA ${setup.cuda}, Python ${setup.python}, ${setup.arch}`;
    return { text: `Not built: ${why}.` };
  }
  const name = `${pick.name} ${cell.version}`;
  const cards = cell.gpus?.map((gpu) => settings.gpuNames[gpu][0]).join(", ");
  const text = {
    built: `Not built: ${name} has no code for the ${setup.gpuName}, only for cards such as ${cards}.`,
    yanked: `Yanked: ${name} was withdrawn (${cell.reason}).`,
    failed: `Failed: the build of ${name} failed: ${cell.reason}.`,
    missing: `Missing: ${name} is planned, but ${cell.reason}.`,
    skipped: `Left out: ${name} is not built for this, because: ${cell.reason}.`,
  }[cell.state];
  return { text, link: cell.details && `packages/${cell.project}/${cell.details}` };
}

function minorOf(version) {
  const [major = 0, minor = 0] = version.split(".").map((part) => parseInt(part, 10) || 0);
  return major * 10 + minor;
}

// The setup that has a wheel of every pick and differs least. What the visitor chose counts for more than a default.
export function nearestTo(setup, picks, chosenAxes) {
  const distance = (other) => {
    const changed = Object.keys(AXES).filter((axis) => setup[axis] && other[axis] !== setup[axis]);
    const costs = changed.map((axis) => AXES[axis].hardness * (chosenAxes.has(axis) ? 100 : 1));
    const versions = picks.filter((pick) => !wheelFor(pick, other)).length;
    const gaps = changed.map((axis) => Math.abs(minorOf(other[axis]) - minorOf(setup[axis])) / 100);
    return [...costs, ...gaps].reduce((sum, cost) => sum + cost, versions * 100);
  };
  const isUsual = (other) => Number(isOnPypi(other));
  const isThreaded = (other) => Number(other.python.endsWith("t"));
  const leader = picks.find((pick) => !needsNoTorch(pick)) ?? picks[0];
  const setups = new Map(leader.cells.map(({ torch, cuda, python, arch }) =>
    [[torch, cuda, python, arch].join(), { torch, cuda, python, arch, gpu: setup.gpu }]));
  return [...setups.values()]
    .filter((other) => picks.every((pick) => wheelFor(pick, other, "")))
    .map((other) => ({ ...other, distance: distance(other) }))
    .sort((a, b) => a.distance - b.distance || newestFirst(a.arch, b.arch) || newestFirst(a.torch, b.torch)
      || isUsual(b) - isUsual(a) || newestFirst(a.cuda, b.cuda)
      || isThreaded(a) - isThreaded(b) || newestFirst(a.python, b.python))[0];
}
