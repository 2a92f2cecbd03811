// The token that this tab shows to the server.
//
// A tab keeps its own. The browser also keeps the latest of each role for new tabs, which take the
// owner's first: so an owner who tries a viewer's link is that viewer in one tab only.

export const token = () => sessionStorage.token;

/** Move the link's token out of the address bar, into storage that only this origin can read. */
export function takeToken() {
  const linked = new URLSearchParams(location.search).get("token");
  history.replaceState(null, "", `/${location.hash}`);
  sessionStorage.token = linked ?? token() ?? localStorage.owner ?? localStorage.viewer ?? "";
}

/** The server has said whose token it is. */
export function keepToken(role) {
  sessionStorage.role = role;
  localStorage[role] = token();
}

/** Go on with a new token as soon as another tab is given one for the same role. */
export function awaitToken() {
  function follow() {
    const latest = localStorage[sessionStorage.role ?? "owner"];
    if (latest && latest !== token()) openWith(latest);
  }
  addEventListener("storage", follow);
  follow();
}

export function openWith(newToken) {
  location.replace(`/?token=${encodeURIComponent(newToken)}${location.hash}`);
}
