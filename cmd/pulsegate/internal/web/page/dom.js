// All text enters the page through textContent or an attribute, never as markup.

export const $ = (selector, within = document) => within.querySelector(selector);

export function element(tag, className = "", ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

// setText leaves unchanged text alone, so that a selection survives a refresh.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

// setProse is setText for a sentence that has `commands` in backticks.
export function setProse(node, text) {
  if (node.dataset.prose === text) return;
  node.dataset.prose = text;
  node.replaceChildren(...text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? element("code", "", part) : part)));
}

// reconcile makes parent's children match items. It keeps the element of each
// key, so that focus and a click in progress survive a refresh.
export function reconcile(parent, items, { key, create, update }) {
  const existing = new Map([...parent.children].map((child) => [child.dataset.key, child]));
  const wanted = items.map((item) => {
    const child = existing.get(key(item)) ?? create(item);
    existing.delete(key(item));
    child.dataset.key = key(item);
    update(child, item);
    return child;
  });
  existing.forEach((child) => child.remove());
  const focused = document.activeElement;
  let next = parent.firstElementChild;
  for (const child of wanted) {
    if (child === next) next = next.nextElementSibling;
    else parent.insertBefore(child, next);
  }
  if (focused !== document.activeElement) focused.focus({ preventScroll: true }); // moving an element blurs it
}
