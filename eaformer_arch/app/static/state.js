// The app's state as last fetched, and this tab's own choices, which survive a reload.

import { sendRequest } from "./api.js";

const STORAGE_KEY = location.pathname;

export const config = await sendRequest("GET", "config");
export const choices = {
  uploadId: null,
  comparedUploadId: null,
  models: [config.models[0].name],
  strength: 1,
  fields: {},
  ...JSON.parse(sessionStorage.getItem(STORAGE_KEY)),
};
export const state = {
  server: await sendRequest("GET", "state"),
  connectionError: "",
  uploadStatus: "",
  isExporting: false,
  pendingJobCount: 0,
  errors: [],
};

export const saveChoices = () => sessionStorage.setItem(STORAGE_KEY, JSON.stringify(choices));
export const getModel = (name) => config.models.find((model) => model.name === name);
export const getSelectedUpload = () =>
  state.server.uploads.find((upload) => upload.id === choices.uploadId) ?? state.server.uploads[0];
export const getSelectedResult = (upload) => upload?.results.find((result) => result.id === upload.selected_result_id);

// The result that "Download all" takes: the selected one, or the latest if a preview is selected.
export function getFullResult(upload) {
  const selected = getSelectedResult(upload);
  return selected?.is_preview ? upload.results.findLast((result) => !result.is_preview) : selected;
}

export const isComparing = () => choices.comparedUploadId === getSelectedUpload()?.id;
