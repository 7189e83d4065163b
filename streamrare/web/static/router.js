// The route is the view and its filters. It is stored in the URL fragment, so links preserve it.

const listeners = [];
export const addRouteListener = (listener) => listeners.push(listener);
const notifyListeners = () => listeners.forEach((listener) => listener());
addEventListener("popstate", notifyListeners);

export function getRoute() {
  const parameters = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  return { view: "alerts", ...parameters };
}

/** Merge `changes` into the route; null removes a parameter. `replace` adds no history entry. */
export function navigate(changes, { replace = false } = {}) {
  const route = Object.entries({ ...getRoute(), ...changes }).filter(([, value]) => value != null);
  history[replace ? "replaceState" : "pushState"](null, "", `#${new URLSearchParams(route)}`);
  notifyListeners();
}
