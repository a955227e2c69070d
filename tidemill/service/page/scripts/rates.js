// Rates, from the differences between statuses.

const SMOOTHING_SECONDS = 3; // Counters move once per commit, which may take a second.
const KEPT_SECONDS = 300;

const answering = (status) => status.workers.filter((worker) => worker.state !== "unreachable");

/** Counters are sums over the workers that answered, each since its own start. Other sums cannot be subtracted. */
function isComparable(before, after) {
  const urls = (status) => String(answering(status).map((worker) => worker.url));
  const seconds = after.time - before.time;
  const noneIsNew = answering(after).every((worker) => worker.uptime_seconds > seconds);
  return seconds > 0 && noneIsNew && urls(before) === urls(after) && after.records >= before.records;
}

class Rates {
  #recent = [];

  /** Returns whether the status follows on from the last. */
  add(status) {
    const follows = this.#recent.length > 0 && isComparable(this.#recent.at(-1), status);
    this.#recent = follows ? [...this.#recent, status] : [status];
    while (this.#recent.length > 2 && status.time - this.#recent[1].time >= SMOOTHING_SECONDS) this.#recent.shift();
    return follows;
  }

  forget() {
    this.#recent = [];
  }

  /** Per second, or null while it is unknown. */
  of(counter) {
    if (this.#recent.length < 2) return null;
    const [first, last] = [this.#recent[0], this.#recent.at(-1)];
    const rate = (counter(last) - counter(first)) / (last.time - first.time);
    return rate >= 0 ? rate : null;
  }
}

/** The last few minutes of one figure. A null is a gap. */
class Trend {
  points = [];

  add(y) {
    const x = performance.now() / 1000;
    this.points = [...this.points.filter((point) => point.x >= x - KEPT_SECONDS), { x, y }];
  }
}
