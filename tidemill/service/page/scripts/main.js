// Asks for the status once a second, and tells the views.

const POLL_MS = 1000;

const rates = new Rates();
const statusView = new StatusView();
const queriesView = new QueriesView();
const rejectedView = new RejectedView();
const planView = new PlanView((name) => queriesView.open(name));
let described = "";

/** `phase` is "live", "away" or "locked". */
function enter(phase) {
  const isShown = phase === "live" || (phase === "away" && described !== "");
  for (const selector of ["main", "#mode", "#pause"]) find(selector).hidden = !isShown;
  find("#login").hidden = phase !== "locked";
  find("#away").hidden = phase !== "away";
  find("main").classList.toggle("old", phase === "away");
  queriesView.isLive = rejectedView.isLive = phase === "live";
  if (phase !== "live") showHealth(phase);
}

/** A job that has started again may be another job. */
function describe(plan, { queries }) {
  if (JSON.stringify(plan) === described) return;
  described = JSON.stringify(plan);
  planView.describe(plan);
  queriesView.describe(plan.queries);
  rejectedView.describe(queries.find(({ name }) => name === "_rejected"));
}

async function refresh() {
  let status, description;
  try {
    status = await ask("status");
    if (!rates.add(status)) description = [await ask("plan"), await ask("queries")];
  } catch (error) {
    rates.forget();
    statusView.record(null, rates);
    if (error.status === 401) return askForToken();
    enter("away");
    if (error instanceof Refusal) showHealth("away", error.message);
    return sleep(RETRY_MS);
  }
  enter("live");
  showHealth(status.state, status.reason);
  if (description) describe(...description);
  statusView.record(status, rates);
  if (!isPaused()) {
    statusView.show(status, rates);
    planView.show(rates);
    queriesView.show(rates);
  }
  await sleep(POLL_MS);
}

async function askForToken() {
  const field = find("#token");
  find("#refused").hidden = sessionStorage.getItem(TOKEN) === null;
  sessionStorage.removeItem(TOKEN);
  enter("locked");
  field.focus();
  await new Promise((resolve) => find("#login").addEventListener("submit", resolve, { once: true }));
  sessionStorage.setItem(TOKEN, field.value.trim());
  field.value = "";
}

find("#login").addEventListener("submit", (event) => event.preventDefault());
onToggle(find("#pause"), () => {
  find("main").classList.toggle("paused", isPaused());
  if (find("#away").hidden) enter("live");
});

// A fault in one drawing must not freeze the page on figures that look current.
for (;;) {
  await refresh().catch((error) => {
    reportError(error);
    return sleep(RETRY_MS);
  });
}
