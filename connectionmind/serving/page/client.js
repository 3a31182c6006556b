// The service, and the page's state. All state is in the link, so every view can be shared.

class ServiceError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

function toQuery(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) => [value].flat().map((each) => [name, each]));
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
}

async function ask(endpoint, values) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(`api/${endpoint}?${toQuery(values)}`, { headers }).catch(() => {
    throw new ServiceError(0, "The server cannot be reached.");
  });
  if (response.ok) return response.json();
  const { detail } = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new ServiceError(response.status, Array.isArray(detail) ? detail.map((cause) => cause.msg).join("; ") : detail);
}

function currentState() {
  const query = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(query), off: query.getAll("off") };
}

const linkWith = (changes) => `#${toQuery({ ...currentState(), ...changes })}`;
const linkToNode = (name) => `#${toQuery(typeOf(name) === "user" ? { user: idOf(name) } : { node: name })}`;

const nodeLink = (name, titles) =>
  html("a", { href: linkToNode(name), class: `chip ${typeClass(name)}`, title: name }, labelOf(name, titles));
const card = (heading, ...content) => html("section", { class: "card" }, html("h2", {}, heading), content);
const note = (...text) => html("p", { class: "note" }, text);
const empty = (text) => html("p", { class: "empty" }, text);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

function onSubmit(act) {
  return (event) => {
    event.preventDefault();
    act(event.target.elements[0].value);
  };
}
