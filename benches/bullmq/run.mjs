// Runs jobs through BullMQ under a global concurrency, with 32 workers.
//
//     node run.mjs PORT JOBS LIMIT MILLISECONDS
//
// Prints the seconds from the worker's start to the last job's end, and those spent inside jobs.
import { Queue, Worker } from "bullmq";
import { setTimeout as sleep } from "node:timers/promises";

const [port, jobs, limit, ms] = process.argv.slice(2).map(Number);
const connection = { host: "127.0.0.1", port };
const queue = new Queue(`bench-${process.pid}`, { connection });
await queue.setGlobalConcurrency(limit);
for (let added = 0; added < jobs; added += 1000) {
  const job = { name: "Task", data: ["tenant", ms], opts: { removeOnComplete: true } };
  await queue.addBulk(Array(Math.min(1000, jobs - added)).fill(job));
}

let left = jobs;
let busy = 0;
let began = 0;

/** @returns {Promise<void>} */
async function perform() {
  const started = performance.now();
  if (ms > 0) await sleep(ms);
  busy += performance.now() - started;
  if (--left === 0) {
    console.log((performance.now() - began) / 1000, busy / 1000);
    process.exit(0);
  }
}

const worker = new Worker(queue.name, perform, { connection, concurrency: 32, autorun: false });
await worker.waitUntilReady();
began = performance.now();
await worker.run();
