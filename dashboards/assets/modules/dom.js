// Elements. Text from logs only ever becomes a text node.

/** A key with a hyphen is an attribute; any other is a property. Children that are null or false are left out. */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key.includes("-")) made.setAttribute(key, value);
    else made[key] = value;
  }
  made.append(...children.flat().filter((child) => child || child === 0));
  return made;
}

/** Listens for clicks on whatever matches, now or later. */
export function onClick(selector, listener) {
  document.addEventListener("click", (event) => {
    const target = event.target.closest?.(selector);
    if (target) listener(target, event);
  });
}

/** The first element that matches, once there is one. */
export function appeared(selector) {
  return new Promise((found) => {
    const look = () => {
      const match = document.querySelector(selector);
      if (!match) return;
      changes.disconnect();
      found(match);
    };
    const changes = new MutationObserver(look);
    changes.observe(document.body, { childList: true, subtree: true });
    look();
  });
}
