// Requests to the app. URLs are relative, so each carries the token of the page's URL.

const RETRY_DELAY_MS = 1000;
const MAX_ATTEMPT_COUNT = 10;

export const sleep = (delayMs) => new Promise((resolve) => setTimeout(resolve, delayMs));

// A request is retried after a lost connection, which is safe because every route is idempotent.
export async function sendRequest(method, path, body, maxAttemptCount = MAX_ATTEMPT_COUNT) {
  const isJson = body !== undefined && !(body instanceof Blob);
  const options = isJson ? { body: JSON.stringify(body), headers: { "Content-Type": "application/json" } } : { body };
  for (let attempt = 1; ; attempt++) {
    let response, text;
    try {
      response = await fetch(`api/${path}`, { method, ...options });
      text = await response.text();
    } catch {
      if (attempt >= maxAttemptCount) throw new Error("No connection to the app. Is it still running?");
      await sleep(RETRY_DELAY_MS);
      continue;
    }
    if (response.ok) return JSON.parse(text);
    throw new Error(response.headers.get("Content-Type")?.includes("json") ? JSON.parse(text).detail : text);
  }
}

export const getResultPath = (upload, result) => `uploads/${upload.id}/results/${result.id}`;

// The URLs of the images before and after.
export function getImageUrls(upload, result) {
  const original = `api/uploads/${upload.id}/original.png`;
  if (!result) return [original, null];
  const prefix = `api/${getResultPath(upload, result)}`;
  return [result.is_preview ? `${prefix}/before.png` : original, `${prefix}/after.png`];
}
