// Views describe the page anew each time, and `patch` changes only what differs, so focus, selections and animations
// last. A string only ever becomes a text node.

/** @typedef {Node | string | number | false | null | undefined} Child */
/** @typedef {Record<string, string | number | boolean | null | undefined>} Attributes */

/**
 * @param {string} namespace
 * @returns {(selector: string, attributes?: Attributes, ...children: (Child | Child[])[]) => Element}
 */
const builder = (namespace) => (selector, attributes = {}, ...children) => {
  const [tag = "", ...classes] = selector.split(".");
  const element = document.createElementNS(namespace, tag);
  /** @type {Attributes} */
  const all = { ...attributes, class: classNames(...classes, attributes.class) };
  for (const [name, value] of Object.entries(all)) {
    if (value != null && value !== false) set(element, name, value === true ? "" : String(value));
  }
  element.append(...nodes(children.flat()));
  return element;
};

/** Builds an element from a selector such as `"p.note"`. */
export const h = builder("http://www.w3.org/1999/xhtml");
export const svg = builder("http://www.w3.org/2000/svg");

/** @param {...unknown} names Those that are falsy are left out. */
export const classNames = (...names) => names.filter(Boolean).join(" ") || null;

/** @param {Child[]} children */
const nodes = (children) =>
  children.flatMap((child) => (child == null || child === false ? [] : child instanceof Node ? child : new Text(String(child))));

/** @param {Element} element @param {string} name @param {string} value */
function set(element, name, value) {
  // The content security policy forbids the attribute, and allows this.
  if (name === "style" && element instanceof HTMLElement) element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof Element ? node.getAttribute("data-key") : ""}`;

/**
 * Gives `parent` these children, and reuses those that it has with the same tag and `data-key`.
 * @param {Element} parent @param {Child[]} children
 */
export function patch(parent, children) {
  const spare = [...parent.childNodes];
  const next = nodes(children).map((wanted) => {
    const index = spare.findIndex((node) => identity(node) === identity(wanted));
    const [kept] = index < 0 ? [] : spare.splice(index, 1);
    return kept ? update(kept, wanted) : wanted;
  });
  for (const node of spare) node.remove();
  next.forEach((node, index) => {
    if (parent.childNodes[index] !== node) parent.insertBefore(node, parent.childNodes[index] ?? null);
  });
}

/** @param {ChildNode} node @param {Node} wanted */
function update(node, wanted) {
  if (node instanceof Element && wanted instanceof Element) {
    for (const name of node.getAttributeNames()) {
      // Whether a disclosure is open is up to the user.
      if (!wanted.hasAttribute(name) && name !== "open") node.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) if (node.getAttribute(name) !== value) set(node, name, value);
    patch(node, [...wanted.childNodes]);
  } else if (node.nodeValue !== wanted.nodeValue) {
    node.nodeValue = wanted.nodeValue;
  }
  return node;
}
