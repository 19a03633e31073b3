// Times an export and some ONNX files in turns, for web.py. It prints each one's time and output.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { pathToFileURL } from "node:url";

const WARM_UP_MILLISECONDS = 1500; // The engine optimizes hot functions in the background.
const TURN_MILLISECONDS = 100;
const TURNS = 12;

const job = JSON.parse(process.argv[2]);
const input = new Float32Array(Uint8Array.from(readFileSync(`${job.ours}/input`)).buffer);

const { load } = await import(pathToFileURL(`${job.ours}/model.js`));
const model = await load();
const [, name] = readFileSync(`${job.ours}/model.d.ts`, "utf8").match(/"(.+)": Input</);
const calls = [() => Object.values(model.run({ [name]: input }))[0].data];

const ort = createRequire(`${job.peer}/`)("onnxruntime-web");
ort.env.wasm.numThreads = 1;
for (const file of job.files) {
  const options = { executionProviders: ["wasm"], graphOptimizationLevel: "all" };
  const session = await ort.InferenceSession.create(readFileSync(file), options);
  const feeds = { [session.inputNames[0]]: new ort.Tensor("float32", input, job.shape) };
  calls.push(async () => (await session.run(feeds))[session.outputNames[0]].data);
}

async function medianMilliseconds(call, span) {
  const times = [];
  for (const end = performance.now() + span; performance.now() < end; ) {
    const start = performance.now();
    await call();
    times.push(performance.now() - start);
  }
  return times.sort((a, b) => a - b)[times.length >> 1];
}

const results = [];
for (const call of calls) {
  await medianMilliseconds(call, WARM_UP_MILLISECONDS);
  results.push({ milliseconds: Infinity, output: Array.from(await call()) });
}
for (let turn = 0; turn < TURNS; turn++) {
  for (const [index, call] of calls.entries()) {
    const median = await medianMilliseconds(call, TURN_MILLISECONDS);
    results[index].milliseconds = Math.min(results[index].milliseconds, median);
  }
}
console.log(JSON.stringify(results));
