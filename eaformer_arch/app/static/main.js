// Connects the controls to the app.

import { getResultPath, sendRequest, sleep } from "./api.js";
import { getElement, onClick, setText } from "./dom.js";
import { renderPage } from "./render.js";
import { choices, config, getFullResult, getSelectedResult, getSelectedUpload, isComparing, state } from "./state.js";

const BUSY_POLL_MS = 250;
const IDLE_POLL_MS = 1500;
const FIELD_IDS = ["format", "quality", "metadata", "crop-x", "crop-y"];

let commandQueue = Promise.resolve();
let pendingCommandCount = 0;
let stateVersion = 0;
let minStateVersion = 0;
const pendingFiles = [];

// A response is dropped if a command or a newer response has made it stale.
async function refreshState() {
  const version = ++stateVersion;
  try {
    const server = await sendRequest("GET", "state", undefined, 1);
    if (version > minStateVersion && !pendingCommandCount) {
      minStateVersion = version;
      Object.assign(state, { server, pendingJobCount: 0 });
    }
    state.connectionError = "";
  } catch (error) {
    state.connectionError = error.message;
  }
  renderPage();
}

// Commands reach the app in order, so that a download follows the change of strength before it.
function enqueueCommand(command) {
  pendingCommandCount++;
  minStateVersion = ++stateVersion;
  renderPage();
  commandQueue = commandQueue
    .then(command)
    .catch((error) => state.errors.push(error.message))
    .then(() => {
      minStateVersion = ++stateVersion;
      return --pendingCommandCount || refreshState();
    });
  return commandQueue;
}

const sendCommand = (method, path, body) => enqueueCommand(() => sendRequest(method, path, body));

function getExportOptions() {
  const [format, quality, metadata] = FIELD_IDS.map((id) => getElement(id).value);
  return { format, quality: quality ? Number(quality) : null, metadata };
}

function submitJob(action, uploads = [getSelectedUpload()]) {
  choices.comparedUploadId = action === "compare" ? uploads[0].id : null;
  state.pendingJobCount++;
  return sendCommand("POST", "jobs", {
    action,
    upload_ids: uploads.map((upload) => upload.id),
    models: [...choices.models],
    strength: choices.strength,
    export_options: getExportOptions(),
    crop_position: ["crop-x", "crop-y"].map((id) => getElement(id).valueAsNumber),
  });
}

// An automatic preview never starts a download.
function previewAutomatically() {
  const needsDownload = choices.models.some((name) => state.server.missing_downloads.includes(name));
  if (getSelectedUpload() && !needsDownload) submitJob("preview");
}

function selectResult(upload, result, strength = result.strength) {
  result.strength = strength;
  upload.selected_result_id = result.id;
  sendCommand("PUT", getResultPath(upload, result), { strength });
}

// One file at a time, so that a large batch holds one connection and one file descriptor.
async function uploadFiles(files) {
  pendingFiles.push(...files);
  if (state.uploadStatus || !pendingFiles.length) return;
  state.errors = [];
  let firstId;
  for (let number = 1; pendingFiles.length; number++) {
    state.uploadStatus = `Adding photo ${number} of ${number + pendingFiles.length - 1}`;
    renderPage();
    const file = pendingFiles.shift();
    try {
      if (file.size > config.max_file_bytes) throw new Error(`is larger than ${config.max_file_bytes / 2 ** 30} GiB`);
      await file.slice(0, 1).arrayBuffer().catch(() => Promise.reject(new Error("is a directory or is unreadable")));
      const { id } = await sendRequest("POST", `uploads?name=${encodeURIComponent(file.name)}`, file);
      if (!firstId) choices.uploadId = firstId = id;
    } catch (error) {
      state.errors.push(error.message.startsWith(file.name) ? error.message : `${file.name}: ${error.message}`);
    }
    // Files can be added during this refresh, so it is inside the loop.
    if (!pendingFiles.length) await enqueueCommand(() => {});
  }
  state.uploadStatus = "";
  const upload = getSelectedUpload();
  if (firstId && upload?.id === firstId && !upload.results.length && !state.server.job) previewAutomatically();
  renderPage();
}

async function downloadResults(uploads, asArchive) {
  const results = uploads.filter(getFullResult).map((upload) => [upload.id, getFullResult(upload).id]);
  const request = { results, export_options: getExportOptions(), as_archive: asArchive };
  Object.assign(state, { isExporting: true, errors: [] });
  renderPage();
  try {
    await commandQueue;
    const { url, errors } = await sendRequest("POST", "exports", request);
    state.errors.push(...errors);
    Object.assign(document.createElement("a"), { href: url, download: "" }).click();
  } catch (error) {
    state.errors.push(error.message);
  }
  state.isExporting = false;
  renderPage();
}

function onItemClick(containerId, handler) {
  getElement(containerId).addEventListener("click", (event) => {
    if (event.target.closest("button")) handler(event.target.closest("[data-id]").dataset.id);
  });
}

function connectLibrary() {
  const fileInput = getElement("file-input");
  onClick("add-photos", () => fileInput.click());
  fileInput.addEventListener("change", () => {
    uploadFiles([...fileInput.files]);
    fileInput.value = "";
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      event.preventDefault();
      document.body.classList.toggle("dragging", type === "dragover");
      if (type === "drop") uploadFiles([...event.dataTransfer.files]);
    });
  }
  addEventListener("beforeunload", (event) => state.uploadStatus && event.preventDefault());
  onItemClick("uploads", (id) => {
    choices.uploadId = id;
    renderPage();
  });
  getElement("uploads").addEventListener("keydown", (event) => {
    const item = event.target.closest("li");
    const [previous, next] = [item?.previousElementSibling, item?.nextElementSibling];
    const button = { ArrowUp: previous, ArrowLeft: previous, ArrowDown: next, ArrowRight: next }[event.key]?.firstElementChild;
    if (!button) return;
    event.preventDefault();
    button.focus();
    button.click();
  });
  onClick("remove-upload", () => {
    const { uploads } = state.server;
    const index = uploads.indexOf(getSelectedUpload());
    const [upload] = uploads.splice(index, 1);
    choices.uploadId = (uploads[index] ?? uploads.at(-1))?.id ?? null;
    if (!uploads.length) getElement("add-photos").focus();
    sendCommand("DELETE", `uploads/${upload.id}`);
  });
  onClick("remove-all", () => {
    if (state.server.uploads.some(getFullResult) && !confirm("Remove all photos and their results?")) return;
    pendingFiles.length = 0;
    state.errors = [];
    getElement("add-photos").focus();
    sendCommand("DELETE", "uploads");
  });
}

function connectResults() {
  const findResult = (id) => getSelectedUpload().results.find((result) => result.id === id);
  onItemClick("results", (id) => {
    choices.comparedUploadId = null;
    choices.models = [...findResult(id).models];
    selectResult(getSelectedUpload(), findResult(id));
  });
  onItemClick("comparison", (id) => {
    const [upload, result] = [getSelectedUpload(), findResult(id)];
    choices.comparedUploadId = null;
    choices.models = [...result.models];
    getElement("restore").focus();
    // The previews that are still to come would replace the selection.
    if (state.server.job?.action === "compare") submitJob("preview");
    else selectResult(upload, result, choices.strength);
  });
  onClick("remove-result", () => {
    const upload = getSelectedUpload();
    if (upload.results.filter((result) => !result.is_preview).length < 2) getElement("stage").focus();
    sendCommand("DELETE", getResultPath(upload, getSelectedResult(upload)));
  });
  onClick("download", () => downloadResults([getSelectedUpload()], false));
  onClick("download-all", () => downloadResults(state.server.uploads, true));
}

function connectSettings() {
  const getStepIndex = (id) => Number(id.split("-")[1]);
  getElement("steps").addEventListener("change", (event) => {
    choices.models[getStepIndex(event.target.id)] = event.target.value;
    renderPage();
  });
  onItemClick("steps", (id) => {
    choices.models.splice(getStepIndex(id), 1);
    renderPage();
    getElement("model-0").focus();
  });
  onClick("add-model", () => {
    choices.models.push(choices.models.includes("denoise") ? "lowlight" : "denoise");
    renderPage();
    getElement(`model-${choices.models.length - 1}`).focus();
  });
  getElement("strength").addEventListener("input", (event) => {
    choices.strength = event.target.valueAsNumber;
    const result = !isComparing() && getSelectedResult(getSelectedUpload());
    if (result) selectResult(getSelectedUpload(), result, choices.strength);
    else renderPage();
  });
  onClick("apply-strength", () => {
    const { strength } = choices;
    for (const upload of state.server.uploads.filter(getFullResult)) selectResult(upload, getFullResult(upload), strength);
  });
  for (const id of FIELD_IDS) {
    const field = getElement(id);
    field.value = choices.fields[id] ?? field.value;
    field.addEventListener("change", () => {
      choices.fields[id] = field.value;
      if (id.startsWith("crop") && isComparing()) submitJob("compare");
      else if (id.startsWith("crop")) previewAutomatically();
      renderPage();
    });
  }
}

function connectJobs() {
  for (const id of ["preview", "compare", "restore", "restore-all"]) {
    onClick(id, () => {
      state.errors = [];
      if (id === "restore-all") submitJob("restore", state.server.uploads);
      else submitJob(id);
      if (id === "compare") getElement("display").scrollIntoView({ block: "nearest" });
    });
  }
  onClick("cancel", () => {
    pendingFiles.length = 0;
    sendCommand("DELETE", "jobs");
  });
}

connectLibrary();
connectResults();
connectSettings();
connectJobs();
setText(getElement("formats"), config.formats);
renderPage();
document.body.hidden = false;

for (let idleMs = 0; ; ) {
  await sleep(BUSY_POLL_MS);
  idleMs += BUSY_POLL_MS;
  const isBusy = state.server.job || state.pendingJobCount || state.uploadStatus;
  if (pendingCommandCount || (!isBusy && idleMs < IDLE_POLL_MS)) continue;
  idleMs = 0;
  await refreshState();
}
