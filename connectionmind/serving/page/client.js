// The service, and the page's state. All state is in the link, so every view can be shared.

class ServiceError extends Error {
  constructor(status, message, suggestions = []) {
    super(message);
    this.status = status;
    this.suggestions = suggestions;
  }
}

function toQuery(values) {
  const pairs = Object.entries(values).flatMap(([name, value]) =>
    [value].flat().map((each) => [name, each]),
  );
  return new URLSearchParams(pairs.filter(([, value]) => value != null && value !== ""));
}

// The explorer is the operator's tool, and these would otherwise answer in the end user's view.
const WITH_VIEWS = ["recommend", "explain", "explain/export", "plan"];

async function request(endpoint, values) {
  if (WITH_VIEWS.includes(endpoint)) values = { ...values, view: "operator" };
  const token = sessionStorage.getItem("token");
  // A header holds bytes, and the service compares the token's UTF-8.
  const headers = token
    ? { Authorization: `Bearer ${String.fromCharCode(...new TextEncoder().encode(token))}` }
    : {};
  const response = await fetch(`api/${endpoint}?${toQuery(values)}`, { headers }).catch(() => {
    throw new ServiceError(0, "The server cannot be reached.");
  });
  if (response.ok) return response;
  const { detail, suggestions } = await response
    .json()
    .catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw new ServiceError(
    response.status,
    Array.isArray(detail) ? detail.map((cause) => cause.msg).join("; ") : detail,
    suggestions,
  );
}

const ask = async (endpoint, values = {}) => (await request(endpoint, values)).json();

async function askSearch(values) {
  const response = await request("search", values);
  const total = Number(response.headers.get("x-total-count"));
  const close = total ? [] : await ask("suggestions", { text: values.text, type: values.type });
  return { nodes: await response.json(), total, close };
}

// What the service refuses of one part of a view is reported in that part, and the rest stays.
const askForPart = (endpoint, values) =>
  ask(endpoint, values).catch((error) => {
    if ([0, 401].includes(error.status)) throw error;
    return {
      refusal: html(
        "section",
        { class: "card", role: "alert" },
        note(error.message),
        didYouMean(error.suggestions),
      ),
    };
  });

function currentState() {
  const query = new URLSearchParams(location.hash.slice(1));
  return { ...Object.fromEntries(query), off: query.getAll("off") };
}

// A field for one key of the state. What is typed in it takes effect together with whichever control is used next.
const field = (key, value, attributes) =>
  html("input", { id: key, "data-key": key, value, ...attributes });
const fieldsOnScreen = () => [...document.querySelectorAll("#view [data-key]")];
const typed = () =>
  Object.fromEntries(
    fieldsOnScreen()
      .filter((input) => input.value !== input.defaultValue)
      .map((input) => [input.dataset.key, input.value.trim()]),
  );

const linkWith = (changes) => `#${toQuery({ ...currentState(), ...typed(), ...changes })}`;
const go = (changes) => (location.hash = linkWith(changes));
const linkToNode = (name) =>
  `#${toQuery(typeOf(name) === "user" ? { user: idOf(name) } : { node: name })}`;

// The state may have moved on since the link was drawn, so its address is worked out again when it is used.
const link = (changes, attributes, ...children) =>
  html(
    "a",
    {
      ...attributes,
      href: linkWith(changes),
      onclick: (event) => (event.currentTarget.href = linkWith(changes)),
    },
    children,
  );

const nodeLink = (name, titles) =>
  html(
    "a",
    { href: linkToNode(name), class: `chip ${typeClass(name)}`, title: name },
    labelOf(name, titles),
  );

function didYouMean(nodes) {
  // A relation has no type, and no page.
  const shown = ({ name, title }) =>
    !name.includes(":") ? name : [nodeLink(name, { [name]: title }), title && ` (${name})`];
  return (
    nodes.length > 0 &&
    html(
      "p",
      { class: "suggestions" },
      "Did you mean ",
      nodes.map((node, place) => [place > 0 && " or ", shown(node)]),
      "?",
    )
  );
}

// Submitting it applies what is typed, and these changes.
const form = (attributes, changes, ...children) =>
  html("form", { ...attributes, onsubmit: onSubmit(() => go(changes)) }, children);

const card = (heading, ...content) =>
  html("section", { class: "card" }, html("h2", {}, heading), content);
const note = (...text) => html("p", { class: "note" }, text);
const empty = (text) => html("p", { class: "empty" }, text);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const numberIn = (state, key) => Math.max(Math.trunc(Number(state[key])) || 0, 0);

// Links to the pages before and after this one. The state's `key` holds how many are skipped.
function pager(state, key, size, hasMore, total) {
  const skipped = numberIn(state, key);
  if (!skipped && !hasMore) return null;
  const last = total == null ? null : Math.min(skipped + size, total);
  return html(
    "p",
    { class: "note pager" },
    last == null
      ? `From ${skipped + 1} on`
      : `${skipped + 1} to ${last} of ${total.toLocaleString("en")}`,
    skipped > 0 &&
      link({ [key]: Math.max(skipped - size, 0) || null }, { id: `${key}-back` }, "Back"),
    hasMore && link({ [key]: skipped + size }, { id: `${key}-more` }, "More"),
  );
}

function download(name, blob) {
  const address = URL.createObjectURL(blob);
  html("a", { href: address, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(address), 60_000);
}

function onSubmit(act) {
  return (event) => {
    event.preventDefault();
    act(event.target.elements[0].value, event.target.elements);
  };
}
