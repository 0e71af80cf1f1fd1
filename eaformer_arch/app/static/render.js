// Draws the state. User actions are in main.js.

import { getImageUrls } from "./api.js";
import { getElement, renderList, setEnabled, setSource, setText } from "./dom.js";
import {
  choices, config, getFullResult, getModel, getSelectedResult, getSelectedUpload, isComparing, saveChoices, state,
} from "./state.js";
import { showImages } from "./viewer.js";

const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

function formatResult(result) {
  const models = result.models.map((name) => getModel(name).label).join(" → ");
  return `${result.is_preview ? "Preview: " : ""}${models}, ${formatPercent(result.strength)}`;
}

export function renderPage() {
  const upload = getSelectedUpload();
  const result = isComparing() ? undefined : getSelectedResult(upload);
  renderUploads(upload);
  renderDisplay(upload, result);
  renderSettings(result);
  renderActivity(upload);
  saveChoices();
}

function renderUploads(selected) {
  const { uploads } = state.server;
  renderList(getElement("uploads"), "upload-template", uploads, (element, upload) => {
    const button = element.firstElementChild;
    const result = getFullResult(upload);
    button.ariaCurrent = String(upload === selected);
    button.tabIndex = upload === selected ? 0 : -1;
    setSource(element.querySelector("img"), `api/uploads/${upload.id}/thumbnail.png`);
    setText(element.querySelector(".name"), upload.name);
    setText(element.querySelector(".help"), result ? formatResult(result) : "Not restored");
  });
  getElement("library-actions").hidden = !uploads.length;
  for (const id of ["download-all", "restore-all", "apply-strength"]) getElement(id).hidden = uploads.length < 2;
  const hasResults = uploads.some(getFullResult);
  setEnabled("download-all", hasResults && !state.isExporting);
  setEnabled("apply-strength", hasResults);
}

function renderDisplay(upload, result) {
  const showsGrid = isComparing();
  const isDownloadable = Boolean(result && !result.is_preview);
  setText(getElement("title"), upload?.name ?? "No photo yet");
  setEnabled("download", isDownloadable && !state.isExporting);
  getElement("empty").hidden = Boolean(upload);
  getElement("view-controls").hidden = !upload;
  getElement("stage").hidden = getElement("zoom-controls").hidden = !upload || showsGrid;
  getElement("comparison").hidden = !showsGrid;
  if (upload && !showsGrid) showImages(...getImageUrls(upload, result), result?.strength ?? 1);
  const hint = result?.is_preview ? "A crop only. Restore the photo to download it." : "Scroll to zoom, drag to pan.";
  setText(getElement("view-hint"), showsGrid ? "One crop through each bundled model. Choose one to use it." : hint);
  setText(getElement("warnings"), result?.warnings.join("; ") ?? "");

  const results = upload?.results ?? [];
  const previews = showsGrid ? results.filter((item) => item.is_preview) : [];
  renderList(getElement("comparison"), "tile-template", previews, (element, preview) => {
    getImageUrls(upload, preview).forEach((url, index) => setSource(element.querySelectorAll("img")[index], url));
    element.style.setProperty("--strength", choices.strength);
    setText(element.querySelector(".name"), `Use ${getModel(preview.models[0]).label}`);
  });
  const listed = results.filter((item) => !item.is_preview || item === result);
  renderList(getElement("results"), "result-template", listed, (element, item) => {
    element.ariaCurrent = String(item === result);
    setText(element, formatResult(item));
  });
  getElement("result-bar").hidden = !listed.length;
  setEnabled("remove-result", Boolean(result));
}

function renderSettings(result) {
  const steps = choices.models.map((name, index) => ({ id: `model-${index}`, model: getModel(name) }));
  renderList(getElement("steps"), "step-template", steps, (element, { id, model }, index) => {
    const [label, select, button, description] = element.querySelectorAll("label, select, button, .description");
    if (!select.id) {
      select.append(...config.models.map((option) => new Option(option.label, option.name)));
      label.htmlFor = select.id = id;
      select.setAttribute("aria-describedby", (description.id = `${id}-help`));
      button.ariaLabel = `Remove model ${index + 1}`;
    }
    if (select.value !== model.name) select.value = model.name;
    button.hidden = steps.length === 1;
    setText(label, index ? `Then model ${index + 1}` : "Model");
    setText(description, model.help);
    const isMissing = state.server.missing_downloads.includes(model.name);
    setText(element.querySelector(".notice"), isMissing ? `First use downloads ${model.download_size} from GitHub.` : "");
    setText(element.querySelector(".license"), model.license ?? "");
    element.querySelector("details").hidden = !model.license;
  });
  setEnabled("add-model", steps.length < config.max_chain_length);
  if (result) choices.strength = result.strength;
  getElement("strength").value = choices.strength;
  setText(getElement("strength-value"), formatPercent(choices.strength));
}

function renderActivity(upload) {
  const { job, summary, errors } = state.server;
  const pendingStatus = (state.isExporting && "Preparing the download") || (state.pendingJobCount && "Starting");
  const activity = state.uploadStatus || pendingStatus || job?.status;
  setText(getElement("status"), state.connectionError || activity || (upload ? summary : ""));
  const progress = getElement("progress");
  progress.hidden = !activity;
  if (activity === job?.status && job?.progress != null) progress.value = job.progress;
  else progress.removeAttribute("value");
  for (const id of ["preview", "compare", "restore", "restore-all"]) setEnabled(id, Boolean(upload));
  setEnabled("cancel", Boolean(job || state.uploadStatus || state.pendingJobCount));

  const list = getElement("errors");
  const messages = [...state.errors, ...errors];
  if (list.textContent === messages.join("")) return;
  list.replaceChildren(...messages.map((textContent) => Object.assign(document.createElement("li"), { textContent })));
}
