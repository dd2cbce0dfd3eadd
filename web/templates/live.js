// Fetches this page again and again, and swaps in the sections that have changed.
const main = document.querySelector("main");
const pulse = document.getElementById("pulse");
const sources = new WeakMap([...main.children].map((section) => [section, section.outerHTML]));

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

function show(page) {
  const fresh = [...page.querySelector("main").children];
  const ids = (sections) => sections.map((section) => section.id).join();
  fresh.forEach((section) => sources.set(section, section.outerHTML));
  document.title = page.title;
  if (ids(fresh) !== ids([...main.children])) return main.replaceChildren(...fresh);
  [...main.children].forEach((old, i) => {
    if (sources.get(old) !== sources.get(fresh[i]) && !isInUse(old)) swap(old, fresh[i]);
  });
}

async function renew() {
  let trouble = null;
  try {
    if (!document.hidden) {
      const answer = await fetch(location.href);
      if (answer.status === 401) trouble = "the token has changed";
      else if (answer.status === 503) trouble = "pilotq's servers are out of reach";
      else show(new DOMParser().parseFromString(await answer.text(), "text/html"));
    }
  } catch {
    trouble = "pilotq web does not answer";
  }
  pulse.textContent = trouble ? `not live: ${trouble}` : "live";
  pulse.className = trouble ? "off" : "on";
  setTimeout(renew, document.querySelector("progress") && !trouble ? 200 : 2000);
}

setTimeout(renew, document.querySelector("progress") ? 200 : 2000);
