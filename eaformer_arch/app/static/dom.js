// DOM updates that keep the keyboard focus. Text is only ever set through textContent.

export const getElement = (id) => document.getElementById(id);

export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function setSource(image, url) {
  if (image.getAttribute("src") === url) return;
  // A browser would show the previous image until the new one has loaded.
  image.classList.add("loading");
  image.onload = () => image.classList.remove("loading");
  image.onerror = () => image.removeAttribute("src"); // The next render retries.
  image.src = url;
}

// Unlike `disabled`, aria-disabled leaves the focus on the button.
export function setEnabled(id, isEnabled) {
  getElement(id).ariaDisabled = String(!isEnabled);
}

export function onClick(id, handler) {
  const button = getElement(id);
  button.addEventListener("click", () => button.ariaDisabled !== "true" && handler());
}

// Give `container` one copy of a template per item, and reuse the element of each item's `id`.
export function renderList(container, templateId, items, updateElement) {
  const ids = new Set(items.map((item) => item.id));
  for (const element of [...container.children]) if (!ids.has(element.dataset.id)) element.remove();
  const elements = new Map([...container.children].map((element) => [element.dataset.id, element]));
  items.forEach((item, index) => {
    const element = elements.get(item.id) ?? getElement(templateId).content.firstElementChild.cloneNode(true);
    element.dataset.id = item.id;
    if (container.children[index] !== element) container.insertBefore(element, container.children[index] ?? null);
    updateElement(element, item, index);
  });
}
