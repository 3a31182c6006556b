// Building elements. Children are appended as nodes or text and never parsed, so users' text stays text.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null)
      element.setAttribute(name, value === true ? "" : value);
  }
  element.append(
    ...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""),
  );
  return element;
}

const html = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const typeOf = (name) => name.slice(0, name.indexOf(":"));
const idOf = (name) => name.slice(name.indexOf(":") + 1);
const labelOf = (name, titles) => titles[name] || idOf(name);
const typeClass = (name) =>
  ["user", "item", "tag", "category"].includes(typeOf(name)) ? typeOf(name) : "other";
const spoken = (relation) => relation.replaceAll("_", " ");
const followed = (relation, reversed) => spoken(relation) + (reversed ? ", reversed" : "");
const percent = (share) => (share > 0 && share < 0.01 ? "<1%" : `${Math.round(100 * share)}%`);

// An edge's amount and date, in a few words.
function detailsOf(hop) {
  let amount = hop.weight > 1 ? `×${Math.round(hop.weight).toLocaleString("en")}` : "";
  if (hop.relation === "nearby") amount = `${Math.round(1000 * hop.weight)} m`;
  if (["similar_user", "co_item"].includes(hop.relation)) amount = `≥ ${hop.weight} shared`; // the search for them is capped
  if (["semantic", "query"].includes(hop.relation)) amount = `cosine ${hop.weight.toFixed(2)}`;
  return [amount, hop.time?.slice(0, 10)].filter(Boolean).join(" · ");
}
