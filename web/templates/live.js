// Fetches this page again and again, and changes only what differs. So a selection, the focus, what is being typed
// and how far a box is scrolled all stay, while the rest of their section goes on.
const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
const PATIENCE = 10000;
const OWN_ATTRIBUTES = ["open", "data-behind"]; // The user or this script sets these, and not the server.

// A log that is being read must stand still. Its start is cut off as it grows, so it can't simply be extended.
function isBeingRead(section) {
  const log = section.querySelector(":scope > pre.scroll");
  const selection = getSelection();
  return log && (log.scrollTop < -2 || (!selection.isCollapsed && selection.containsNode(log, true)));
}

// Only the letters that differ are replaced, since a selection does not outlast its letters.
function updateText(old, text) {
  const most = Math.min(old.length, text.length);
  const was = old.data;
  let start = 0;
  let end = 0;
  while (start < most && was[start] === text[start]) start++;
  while (end < most - start && was.at(-1 - end) === text.at(-1 - end)) end++;
  old.replaceData(start, was.length - start - end, text.slice(start, text.length - end));
}

// Returns the node that followed it.
function drop(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}

function updateChildren(old, fresh) {
  const children = [...fresh.childNodes];
  const ids = new Set(children.map((child) => child.id));
  [...old.children].forEach((child) => child.id && !ids.has(child.id) && child.remove());
  let next = old.firstChild;
  for (const child of children) {
    const same = child.id && [...old.children].find((one) => one.id === child.id);
    // What has gone must not be taken for the child, or all after it would be made anew.
    const hasGone = () => (same ? next !== same && !next.id : child.tagName && !next.tagName);
    while (next && hasGone()) next = drop(next);
    if (next && next.nodeName === child.nodeName && next.id === child.id) {
      update(next, child);
      next = next.nextSibling;
    } else {
      if (same) same.remove();
      old.insertBefore(child, next);
    }
  }
  while (next) next = drop(next);
}

function update(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeType !== Node.ELEMENT_NODE) return updateText(old, fresh.data);
  // A link must not change between the press and the release of a click, nor a list of choices while it is open.
  if (old.matches("a:active, select:focus")) return;
  if (old.matches("section") && isBeingRead(old)) return old.toggleAttribute("data-behind", old.textContent !== fresh.textContent);
  old.removeAttribute("data-behind");
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name) && !OWN_ATTRIBUTES.includes(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  updateChildren(old, fresh);
}

// On a narrow screen, the column that a list is sorted by may lie beyond the edge.
const revealed = new WeakSet();
function revealSortedColumn() {
  const heading = main.querySelector("th[aria-sort]");
  if (!heading || revealed.has(heading)) return;
  revealed.add(heading);
  const box = heading.closest(".scroll");
  box.scrollLeft += Math.max(heading.getBoundingClientRect().right - box.getBoundingClientRect().right, 0);
}

function show(page) {
  document.title = page.title;
  updateChildren(main, page.querySelector("main"));
  revealSortedColumn();
}

function tell(trouble) {
  pulse.textContent = trouble ? `not live: ${trouble}` : "live";
  pulse.className = trouble ? "off" : "on";
}

async function renew() {
  let trouble = null;
  // A forwarded port whose connection has stalled gives no error, so silence must be noticed too.
  const silence = setTimeout(tell, PATIENCE, "pilotq web does not answer");
  try {
    if (!document.hidden) {
      const answer = await fetch(location.href, { signal: AbortSignal.timeout(6 * PATIENCE) });
      if (answer.status === 401) trouble = "the token has changed";
      else if (answer.status === 503) trouble = "pilotq's servers are out of reach";
      else if (answer.status >= 500) trouble = `the answer was error ${answer.status}`;
      else if (answer.redirected) location.replace(answer.url);
      else show(new DOMParser().parseFromString(await answer.text(), "text/html"));
    }
  } catch {
    trouble = "pilotq web does not answer";
  }
  clearTimeout(silence);
  if (trouble || !document.hidden) tell(trouble);
  setTimeout(renew, document.querySelector("progress") && !trouble ? 100 : 2000);
}

main.addEventListener("change", (event) => event.target.closest("#axes")?.requestSubmit());
revealSortedColumn();
setTimeout(renew, document.querySelector("progress") ? 100 : 2000);
