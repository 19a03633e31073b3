// Runs a model's WebAssembly module once, and prints what the run returned and cost, as JSON.
//
// "job" holds the arena's size, and the offset and size of each patch. "patches" holds their bytes.
// "arena" gets the arena as the run left it.
import { readFileSync, writeFileSync } from "node:fs";

const PAINT = 0xa5;
const GUARD_BYTES = 64;
const PAGE_BYTES = 65536;
const TIMED_MILLISECONDS = 200;
const LEAST_TIMED_RUNS = 3;

const { arenaBytes, patches, isTimed } = JSON.parse(readFileSync("job", "utf8"));
const counts = [];
const mark = () => counts.push(Number(model.instructions?.value ?? 0));
const module = new WebAssembly.Module(readFileSync(process.argv[2]));
const model = new WebAssembly.Instance(module, { env: { mark } }).exports;

const arena = Math.ceil(model.__heap_base.value / GUARD_BYTES + 1) * GUARD_BYTES;
const end = arena + arenaBytes;
model.memory.grow(Math.ceil((end + GUARD_BYTES - model.memory.buffer.byteLength) / PAGE_BYTES));
const memory = new Uint8Array(model.memory.buffer);
const stack = memory.subarray(0, model.__global_base.value);

memory.fill(PAINT, arena - GUARD_BYTES, end + GUARD_BYTES);
model.model_init(arena);
let unread = readFileSync("patches");
for (const [offset, size] of patches) {
  memory.set(unread.subarray(0, size), arena + offset);
  unread = unread.subarray(size);
}
const before = isTimed && memory.slice(arena, end);

stack.fill(PAINT);
if (model.instructions) model.instructions.value = 0n;
const status = model.model_run(arena);
mark();
writeFileSync("arena", memory.subarray(arena, end));
const deepest = stack.findIndex((byte) => byte !== PAINT);
const isClean = (start) => memory.subarray(start, start + GUARD_BYTES).every((x) => x === PAINT);

function medianSeconds() {
  const times = [];
  const deadline = performance.now() + TIMED_MILLISECONDS;
  while (times.length < LEAST_TIMED_RUNS || performance.now() < deadline) {
    memory.set(before, arena);
    const start = performance.now();
    model.model_run(arena);
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[times.length >> 1] / 1000;
}

console.log(
  JSON.stringify({
    status,
    counts,
    stack_bytes: deepest < 0 ? 0 : stack.length - deepest,
    is_contained: isClean(arena - GUARD_BYTES) && isClean(end),
    seconds: isTimed ? medianSeconds() : null,
  }),
);
