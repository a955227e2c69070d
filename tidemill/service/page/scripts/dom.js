// Elements are built, never parsed, so whatever a job holds stays text.

const find = (selector) => document.querySelector(selector);

function furnish(element, attributes, children = []) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

const html = (tag, attributes = {}, ...children) => furnish(document.createElement(tag), attributes, children);

const svg = (tag, attributes = {}, ...children) =>
  furnish(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** Gives `parent` children like these. It keeps the nodes that it can, and with them selection and scrolling. */
function patch(parent, ...children) {
  const wanted = children.flat().map((child) => (child instanceof Node ? child : new Text(child)));
  while (parent.childNodes.length > wanted.length) parent.lastChild.remove();
  wanted.forEach((fresh, index) => {
    const old = parent.childNodes[index];
    if (!old) parent.append(fresh);
    else if (old.isEqualNode(fresh)) return;
    else if (old.nodeName !== fresh.nodeName || old instanceof Text) old.replaceWith(fresh);
    else {
      for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
      for (const { name, value } of fresh.attributes) old.setAttribute(name, value);
      patch(old, [...fresh.childNodes]);
    }
  });
}

const isPressed = (button) => button.getAttribute("aria-pressed") === "true";
const isPaused = () => isPressed(find("#pause"));

function onToggle(button, toggled) {
  button.addEventListener("click", () => {
    button.setAttribute("aria-pressed", !isPressed(button));
    toggled();
  });
}
