// A day's stops by their coordinates, with north at the top. There are no streets: those would take another server.

const MAP = { width: 520, height: 260, margin: 30 };
const KM_PER_DEGREE = 111.2;

function dayMap(plan, current) {
  const places = [plan, ...plan.steps];
  const shrink = Math.cos((plan.latitude * Math.PI) / 180);
  const eastOf = (place) => ((place.longitude - plan.longitude + 540) % 360) - 180;
  const kms = places.map((place) => [
    KM_PER_DEGREE * shrink * eastOf(place),
    KM_PER_DEGREE * (plan.latitude - place.latitude),
  ]);
  const [[west, east], [north, south]] = [0, 1].map((axis) =>
    [Math.min, Math.max].map((end) => end(...kms.map((km) => km[axis]))),
  );
  const scale = Math.min(
    (MAP.width - 2 * MAP.margin) / Math.max(east - west, 0.1),
    (MAP.height - 2 * MAP.margin) / Math.max(south - north, 0.1),
  );
  const points = kms.map(([x, y]) => [
    MAP.width / 2 + scale * (x - (west + east) / 2),
    MAP.height / 2 + scale * (y - (north + south) / 2),
  ]);

  // Stops that would lie on top of each other share a marker.
  const markers = [];
  points.forEach(([x, y], number) => {
    const shared = markers.find((marker) => Math.hypot(marker.x - x, marker.y - y) < 18);
    if (shared) shared.numbers.push(number);
    else markers.push({ x, y, numbers: [number] });
  });
  const marker = ({ x, y, numbers }) => {
    const text = numbers.map((number) => number || "Start").join(", ");
    const width = 14 + 6.5 * text.length;
    return svg(
      "g",
      { class: numbers.includes(current) ? "stop current" : "stop" },
      svg("rect", { x: x - width / 2, y: y - 10, width, height: 20, rx: 10 }),
      svg("text", { x, y: y + 4 }, text),
    );
  };
  const barKm = 10 ** Math.floor(Math.log10(140 / scale));
  return svg(
    "svg",
    {
      class: "map",
      viewBox: `0 0 ${MAP.width} ${MAP.height}`,
      role: "img",
      "aria-label": "A map of the day's stops",
    },
    svg("polyline", { points: points.join(" ") }),
    markers.map(marker),
    svg("path", { d: `M8,${MAP.height - 8} h${barKm * scale}` }),
    svg(
      "text",
      { x: 8, y: MAP.height - 13, class: "scale" },
      barKm < 1 ? `${Math.round(1000 * barKm)} m` : `${barKm} km`,
    ),
  );
}

function asGeoJson(plan) {
  const position = (place) => [place.longitude, place.latitude];
  const feature = (type, coordinates, properties) => ({
    type: "Feature",
    geometry: { type, coordinates },
    properties,
  });
  const stops = plan.steps.map((step, number) =>
    feature("Point", position(step), {
      step: number + 1,
      time: step.time,
      category: step.category,
      item: step.venue.item,
      title: step.venue.title,
      km: step.km,
      reason: step.venue.reason,
    }),
  );
  const route = stops.length
    ? [feature("LineString", [plan, ...plan.steps].map(position), { user: plan.user, at: plan.at })]
    : [];
  return { type: "FeatureCollection", features: [...route, ...stops] };
}
