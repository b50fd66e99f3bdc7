// Opens a page in headless Chromium, evaluates expressions in it, and prints one line of JSON:
// their values, the addresses that the page asked for, and its errors.
//
//   node browser.mjs URL [--dark] [--screenshot FILE] [--height PIXELS] EXPRESSION...
//
// No name resolves in this browser, so a page can reach nothing but 127.0.0.1.
import {spawn} from "node:child_process";
import {once} from "node:events";
import fs from "node:fs";
import os from "node:os";
import path from "node:path";
import {parseArgs} from "node:util";

const {values: flags, positionals: [url, ...expressions]} = parseArgs({
  allowPositionals: true,
  options: {dark: {type: "boolean"}, screenshot: {type: "string"}, height: {type: "string"}},
});
const profile = fs.mkdtempSync(path.join(os.tmpdir(), "browser-"));
const browser = spawn("chromium", [
  "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--hide-scrollbars",
  "--disable-background-networking", "--disable-component-update", "--remote-debugging-pipe",
  "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", `--user-data-dir=${profile}`,
], {stdio: ["ignore", "ignore", "ignore", "pipe", "pipe"]});
const exited = once(browser, "exit");

const result = {values: [], requests: [], errors: []};
const waiting = new Map();
let lastId = 0;
let unread = "";
let sessionId;

function receive({id, method, params, result: answer, error}) {
  waiting.get(id ?? method)?.(answer ?? {error});
  if (method === "Network.requestWillBeSent") result.requests.push(params.request.url);
  if (method === "Log.entryAdded" && params.entry.level === "error") {
    result.errors.push(params.entry.text);
  }
  if (method === "Runtime.exceptionThrown") result.errors.push(params.exceptionDetails.text);
}

browser.stdio[4].setEncoding("utf8").on("data", text => {
  const messages = (unread + text).split("\0");
  unread = messages.pop();
  messages.map(message => JSON.parse(message)).forEach(receive);
});

const awaitMessage = key => new Promise(resolve => waiting.set(key, resolve));

function send(method, params = {}) {
  browser.stdio[3].write(JSON.stringify({id: ++lastId, sessionId, method, params}) + "\0");
  return awaitMessage(lastId);
}

const {targetId} = await send("Target.createTarget", {url: "about:blank"});
({sessionId} = await send("Target.attachToTarget", {targetId, flatten: true}));
for (const domain of ["Page", "Network", "Runtime", "Log"]) await send(`${domain}.enable`);
// Perfetto's UI looks for a trace processor on this port, which is not the test's to talk to.
await send("Network.setBlockedURLs", {urls: ["*://127.0.0.1:9001/*"]});
await send("Emulation.setDeviceMetricsOverride",
  {width: 1200, height: Number(flags.height ?? 900), deviceScaleFactor: 1, mobile: false});
await send("Emulation.setEmulatedMedia",
  {features: [{name: "prefers-color-scheme", value: flags.dark ? "dark" : "light"}]});
await Promise.all([awaitMessage("Page.loadEventFired"), send("Page.navigate", {url})]);

for (const expression of expressions) {
  const answer = await send("Runtime.evaluate", {expression, awaitPromise: true, returnByValue: true});
  if (answer.exceptionDetails) result.errors.push(answer.result.description);
  result.values.push(answer.result?.value ?? null);
}
if (flags.screenshot) {
  const {data} = await send("Page.captureScreenshot");
  fs.writeFileSync(flags.screenshot, Buffer.from(data, "base64"));
}
console.log(JSON.stringify(result));
sessionId = undefined;
send("Browser.close");
await exited;
fs.rmSync(profile, {recursive: true, force: true, maxRetries: 10});
