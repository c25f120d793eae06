// node-redis and ioredis through the proxy, as they come.
const assert = require("node:assert/strict");
const { createClient } = require("redis");
const { Redis } = require("ioredis");

const port = Number(process.argv[2]);
const password = process.argv[3] || undefined;

async function exercise(client, mset, mget) {
  await client.set("{t}a", "0");
  assert.equal(await mset({ a: "1", b: "2", c: "3" }), "OK");
  assert.deepEqual(await mget(["a", "none", "c"]), ["1", null, "3"]);
  assert.deepEqual(await Promise.all([client.get("a"), client.incr("b")]), ["1", 3]);
  assert.equal((await client.multi().incr("{t}a").get("{t}a").exec()).length, 2);
  await client.quit();
}

async function main() {
  for (const options of [{}, { RESP: 2 }]) {
    const client = await createClient({ socket: { port }, password, ...options }).connect();
    await exercise(client, (pairs) => client.mSet(pairs), (keys) => client.mGet(keys));
  }
  const client = new Redis({ port, password });
  await exercise(client, (pairs) => client.mset(pairs), (keys) => client.mget(keys));
  console.log("done");
}

main();
