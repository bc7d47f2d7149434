// Usage: node peer.js work URL CONCURRENCY    serves the queue with jobs that return their data
//        node peer.js fill URL JOBS           queues that many, numbered from 0
import { Queue, Worker } from "bullmq";
import Redis from "ioredis";

const QUEUE = "ping";
const BATCH = 1000;

const [role, url, count] = process.argv.slice(2);
const connection = new Redis(url, { maxRetriesPerRequest: null });

async function fill(jobs) {
  const queue = new Queue(QUEUE, { connection });

  for (let first = 0; first < jobs; first += BATCH) {
    const length = Math.min(BATCH, jobs - first);
    await queue.addBulk(Array.from({ length }, (_, i) => ({ name: "ping", data: { n: first + i } })));
  }
  await queue.close();
  await connection.quit();
}

if (role === "work") {
  new Worker(QUEUE, async (job) => job.data, { connection, concurrency: Number(count) });
} else {
  await fill(Number(count));
}
