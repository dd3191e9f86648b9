// Makes elements, and brings them up to date in place. A string only ever becomes text.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[] | Leaf[][]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: Event) => unknown)>} Attributes */

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Makes the children of `parent` look like `wanted`, and leaves alone what already does, so that
 * focus, selection and scrolling last. An element that stays keeps its listeners: give it a
 * `data-key` if they depend on what it shows, or if its place in a list may change.
 * @param {Element} parent
 * @param {Child[]} wanted
 */
export function patch(parent, ...wanted) {
  const present = Map.groupBy(parent.childNodes, identity);
  const pairs = nodes(wanted).map((fresh) => ({ fresh, kept: present.get(identity(fresh))?.shift() }));
  for (const stale of [...present.values()].flat()) stale.remove();
  let next = parent.firstChild;
  for (const { fresh, kept } of pairs) {
    if (kept) update(kept, fresh);
    if (kept === next) next = next.nextSibling;
    else parent.insertBefore(kept ?? fresh, next);
  }
}

/** @param {Node} node */
function identity(node) {
  return `${node.nodeName} ${(node instanceof Element && node.getAttribute("data-key")) || ""}`;
}

/**
 * @param {Node} kept
 * @param {Node} fresh
 */
function update(kept, fresh) {
  if (kept.isEqualNode(fresh)) return;
  if (!(kept instanceof Element && fresh instanceof Element)) {
    kept.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...kept.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    // What the user has opened stays open.
    if (name !== "open" && value !== kept.getAttribute(name)) assign(kept, name, value);
  }
  patch(kept, [...fresh.childNodes]);
}

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.replace(/^on/, ""), value);
    else if (value !== undefined && value !== false) assign(element, name, String(value));
  }
  element.append(...nodes(children));
  return element;
}

/**
 * @param {Element & Partial<ElementCSSInlineStyle>} element
 * @param {string} name
 * @param {string | null} value
 */
function assign(element, name, value) {
  if (value === null) element.removeAttribute(name);
  // The content security policy refuses the attribute.
  else if (name === "style" && element.style) element.style.cssText = value;
  else element.setAttribute(name, value);
}

/** @param {Child[]} children */
function nodes(children) {
  return children
    .flat(2)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : new Text(String(child))));
}
