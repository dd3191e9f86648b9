// A processor that does what each record's words say, and answers in JSON.

import { type Context, processor, type StreamRecord, type Timer } from "weir";

interface Config {
  greeting: string;
  limits: number[];
}

const decoder = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });

function listing(entries: Iterable<[Uint8Array, unknown]>): unknown[] {
  return Array.from(entries, ([key, value]) => [decoder.decode(key), value]);
}

function onRecord(record: StreamRecord, cx: Context<Config>): void {
  const words = (record.text() ?? "").split(" ");
  const [command, first = "", second = ""] = words;
  const store = cx.store("json");
  const raw = cx.rawStore("raw");
  const answer = (value: unknown) => cx.emit(record.withJson(value));

  switch (command) {
    case "put":
      return store.put(first, JSON.parse(second));
    case "get":
      return answer([store.get(first) ?? null]);
    case "delete":
      return store.delete(first);
    case "range":
      return answer(listing(store.range(first, second)));
    case "from":
      return answer(listing(store.range(first)));
    case "prefix":
      return answer(listing(store.prefix(first)));
    case "fill":
      for (let number = 0; number < Number(first); number++) store.put(`n/${number}`, number);
      return;
    case "sum":
      return answer(store.prefix("n/").reduce((sum, [, number]) => sum + Number(number), 0));

    // These take the record's key, which need not be text, as the key or value to store.
    case "raw-put":
      return raw.put(first, record.key() ?? "");
    case "raw-put-at":
      return raw.put(record.key() ?? "", first);
    case "raw-get":
      return cx.emit(record.withValue(raw.get(first) ?? null));
    case "raw-scan":
      for (const [key, value] of raw.range("")) cx.emit(record.withKey(key).withValue(value));
      return;

    case "row":
      return answer([cx.table("rows").get(first) ?? null]);
    case "rows":
      return answer(listing(cx.table("rows").prefix(first)));

    case "timer":
      return cx.eventTimers.set(Number(first));
    case "timer-for":
      return cx.eventTimers.set(Number(second), first);
    case "cancel":
      return cx.eventTimers.cancel(Number(first));
    case "wall-timer":
      return cx.processingTimers.set(cx.wallClock + Number(first));

    case "clock":
      return answer(cx.clock);
    case "where":
      return answer([cx.step, cx.partition]);
    case "config":
      return answer([cx.config.greeting, cx.config.limits]);
    case "log":
      for (const level of ["debug", "info", "warn", "error"] as const)
        console[level]("logged", first);
      return;
    case "print":
      return console.log("printed %s", first);
    case "measure":
      cx.count("apples", 3);
      return cx.gauge("depth", 1.5);
    case "flood": {
      const large = record.withValue("x".repeat(1000));
      for (let sent = 0; sent < Number(first); sent++) cx.emitTo("flood", large);
      return;
    }

    case "fail":
      store.put("spoilt", true);
      answer("spoilt");
      throw new Error("told to fail: é");
    // A mistake that nobody checks for, such as an index out of range.
    case "crash":
      return answer(words[9]!.length);
    case "no-store":
      return cx.rawStore("absent").delete("");
    case "no-output":
      return cx.emitTo("absent", record);
    default:
      throw new Error("that is no command");
  }
}

function onTimer(timer: Timer, cx: Context<Config>): void {
  const kind = timer.kind === "event-time" ? "event" : "wall";
  if (timer.keyText() === "fail") throw new Error("told to fail: é");
  cx.emit(timer.withJson([kind, timer.keyText(), timer.timestamp]));
}

export const obey = processor({ onRecord, onTimer });
