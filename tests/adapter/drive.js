// Drives the adapter with Microsoft's test client. Usage: drive.js ADAPTER PYTHON SCRIPT LINE
const assert = require("node:assert/strict");
const { DebugClient } = require("@vscode/debugadapter-testsupport");

async function main(adapter, python, program, line) {
  const client = new DebugClient(adapter, "dap", "torchdbg", undefined, true);
  client.defaultTimeout = 240_000;
  await client.start();
  await assert.rejects(client.threadsRequest(), /before initialize/);

  const location = { path: program, line };
  const [, , stack] = await client.hitBreakpoint({ program, python }, location);
  assert.equal(stack.body.stackFrames[0].name, "<module>");
  const threadId = (await client.threadsRequest()).body.threads[0].id;
  await assert.rejects(client.customRequest("scopes", { frameId: "top" }), /must be an integer/);
  await assert.rejects(client.stepBackRequest({ threadId }), /no request stepBack/);

  await client.setFunctionBreakpointsRequest({ breakpoints: [{ name: "aten::lstm" }] });
  const [stop] = await Promise.all([
    client.waitForEvent("stopped"),
    client.continueRequest({ threadId }),
  ]);
  assert.equal(stop.body.reason, "function breakpoint");
  const frames = (await client.stackTraceRequest({ threadId })).body.stackFrames;
  assert.deepEqual(
    frames.filter((each) => !each.presentationHint).map((each) => each.name),
    ["aten::lstm.input", "LSTM.forward", "<module>"],
  );
  const { content } = (await client.sourceRequest(frames[0].source)).body;
  assert.match(content, /^aten::lstm\.input\(Tensor input,/);
  const [scope] = (await client.scopesRequest({ frameId: frames[0].id })).body.scopes;
  const [input] = (await client.variablesRequest(scope)).body.variables;
  assert.match(input.value, /^float32 \[1, 32, 16\] cpu/);

  await Promise.all([
    client.assertStoppedLocation("step", { path: /rnn\.py$/ }),
    client.stepOutRequest({ threadId }),
  ]);
  const [exit] = await Promise.all([
    client.waitForEvent("exited"),
    client.waitForEvent("terminated"),
    client.continueRequest({ threadId }),
  ]);
  assert.equal(exit.body.exitCode, 0);
  await client.stop();
}

const [adapter, python, program, line] = process.argv.slice(2);
main(adapter, python, program, Number(line)).then(
  () => {
    console.log("drove it to its end");
    process.exit(0);
  },
  (error) => {
    console.error(error);
    process.exit(1);
  },
);
