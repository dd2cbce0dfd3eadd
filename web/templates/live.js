// Fetches this page again and again, and swaps in the sections that have changed.
const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
const sources = new WeakMap([...main.children].map((section) => [section, section.outerHTML]));
const PATIENCE = 10000;

function isInUse(section) {
  const selection = getSelection();
  return (!selection.isCollapsed && section.contains(selection.anchorNode)) || section.matches(":active");
}

function swap(old, fresh) {
  const scrolls = [...old.querySelectorAll(".scroll")].map((box) => [box.scrollLeft, box.scrollTop]);
  const focused = old.contains(document.activeElement) && document.activeElement.getAttribute("href");
  old.replaceWith(fresh);
  fresh.querySelectorAll(".scroll").forEach((box, i) => scrolls[i] && box.scrollTo(...scrolls[i]));
  if (focused) [...fresh.querySelectorAll("a")].find((a) => a.getAttribute("href") === focused)?.focus({ preventScroll: true });
}

// A section that has not changed is never moved, because that would take the focus from the search box.
function show(page) {
  const sections = [...page.querySelector("main").children];
  const olds = new Map([...main.children].map((old) => [old.id, old]));
  document.title = page.title;
  olds.forEach((old, id) => sections.some((fresh) => fresh.id === id) || old.remove());
  sections.forEach((fresh, i) => {
    const old = olds.get(fresh.id);
    sources.set(fresh, fresh.outerHTML);
    if (!old) main.insertBefore(fresh, main.children[i] ?? null);
    else if (sources.get(old) !== sources.get(fresh) && !isInUse(old)) swap(old, fresh);
  });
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
      else show(new DOMParser().parseFromString(await answer.text(), "text/html"));
    }
  } catch {
    trouble = "pilotq web does not answer";
  }
  clearTimeout(silence);
  if (trouble || !document.hidden) tell(trouble);
  setTimeout(renew, document.querySelector("progress") && !trouble ? 100 : 2000);
}

setTimeout(renew, document.querySelector("progress") ? 100 : 2000);
