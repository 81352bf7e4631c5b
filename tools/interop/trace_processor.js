// Runs Perfetto's trace processor, which its web UI ships as a worker, under Node.
// Usage: node trace_processor.js UI_DIRECTORY < requests > replies
const crypto = require("node:crypto").webcrypto;
const fs = require("node:fs");
const path = require("node:path");
const vm = require("node:vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], path.basename(name)));

// These are the parts of a browser that the worker uses to load its WebAssembly.
const worker = { console, TextDecoder, URL, performance, crypto, setTimeout, location: { href: "" } };
worker.self = worker;
worker.WorkerGlobalScope = class {};
worker.XMLHttpRequest = class {
  open(_method, name) {
    this.response = read(name);
  }
  send() {}
};
vm.runInNewContext(read("engine_bundle.js").toString(), worker);

setImmediate(() => {
  const port = { postMessage: (reply) => process.stdout.write(reply) };
  worker.onmessage({ data: port });
  port.onmessage({ data: vm.runInContext("Uint8Array", worker).from(fs.readFileSync(0)) });
});
