// Top-level code runs once, in the build, and every instance begins as a copy of the memory that it
// left. There is no host to call until an instance has started.

let started = false;
const waiting: (() => void)[] = [];

export function start(): void {
  started = true;
  for (const action of waiting.splice(0)) action();
}

export function hasStarted(): boolean {
  return started;
}

export function whenStarted(action: () => void): void {
  if (started) action();
  else waiting.push(action);
}

export function requireStarted(what: string): void {
  if (!started) {
    throw new Error(`${what} works only in a handler, since top-level code runs during the build`);
  }
}
