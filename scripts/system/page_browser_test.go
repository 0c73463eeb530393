//go:build system

package system

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/coder/websocket"
	"github.com/coder/websocket/wsjson"

	"github.com/pulsegate/pulsegate/scripts/rig"
)

// pageBrowser is one tab of headless Chromium, driven over the DevTools protocol.
// It runs on a host of the test's, so it has no way to the internet.
type pageBrowser struct {
	t       testing.TB
	conn    *websocket.Conn
	session string
	calls   int
	// faults are the tab's exceptions, failed loads and breaches of its content policy.
	faults []string
	// password answers the browser's prompts, which are cancelled if it is empty.
	password string
	prompts  int
}

type pageParams = map[string]any

func pageOpenBrowser(t testing.TB, host *rig.Host) *pageBrowser {
	chromium := rig.Start(t, rig.Cmd{Host: host, Args: []string{
		"chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server", "--disable-background-networking", "--hide-scrollbars",
		"--host-resolver-rules=MAP rebound.example 127.0.0.1", "--remote-debugging-port=0", "--user-data-dir=" + rig.TempDir(t), "about:blank",
	}})
	var address string
	rig.Eventually(t, "Chromium to listen", func() bool {
		address = regexp.MustCompile(`ws://\S+/browser/[-0-9a-f]{36}`).FindString(chromium.Output())
		return address != ""
	})
	conn, _, err := websocket.Dial(t.Context(), address, &websocket.DialOptions{HTTPClient: pageClient(host)})
	rig.Check(t, err)
	conn.SetReadLimit(64 << 20)
	t.Cleanup(func() { _ = conn.CloseNow() })

	b := &pageBrowser{t: t, conn: conn}
	target := rig.Decode[struct{ TargetID string }](t, b.call("Target.createTarget", pageParams{"url": "about:blank"}))
	b.session = rig.Decode[struct{ SessionID string }](t, b.call("Target.attachToTarget", pageParams{"targetId": target.TargetID, "flatten": true})).SessionID
	b.call("Runtime.enable", nil)
	b.call("Log.enable", nil)
	b.screen(1200, 800, "light")
	return b
}

func pageClient(host *rig.Host) *http.Client {
	dial := func(_ context.Context, _, address string) (net.Conn, error) { return host.Dial(address) }
	return &http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}
}

func (b *pageBrowser) send(ctx context.Context, method string, params pageParams) (id int) {
	b.calls++
	request := pageParams{"id": b.calls, "method": method}
	if params != nil {
		request["params"] = params
	}
	if b.session != "" {
		request["sessionId"] = b.session
	}
	rig.Check(b.t, wsjson.Write(ctx, b.conn, request))
	return b.calls
}

func (b *pageBrowser) call(method string, params pageParams) json.RawMessage {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), rig.Patience)
	defer cancel()
	id := b.send(ctx, method, params)
	for {
		var reply struct {
			ID                    int
			Method                string
			Params, Result, Error json.RawMessage
		}
		rig.Check(b.t, wsjson.Read(ctx, b.conn, &reply))
		switch {
		case reply.Method == "Runtime.exceptionThrown" || reply.Method == "Runtime.consoleAPICalled" || reply.Method == "Log.entryAdded":
			b.faults = append(b.faults, string(reply.Params))
		case strings.HasPrefix(reply.Method, "Fetch."):
			b.answerPrompt(ctx, reply.Method, rig.Decode[struct{ RequestID string }](b.t, reply.Params).RequestID)
		case reply.ID != id:
		case reply.Error != nil:
			b.t.Fatalf("%s: %s", method, reply.Error)
		default:
			return reply.Result
		}
	}
}

// typePassword has the browser's own prompt answered from now on.
func (b *pageBrowser) typePassword(password string) {
	b.password = password
	b.call("Fetch.enable", pageParams{"handleAuthRequests": true})
}

func (b *pageBrowser) answerPrompt(ctx context.Context, event, request string) {
	if event != "Fetch.authRequired" {
		b.send(ctx, "Fetch.continueRequest", pageParams{"requestId": request})
		return
	}
	answer := pageParams{"response": "CancelAuth"}
	if b.prompts++; b.password != "" {
		answer = pageParams{"response": "ProvideCredentials", "username": "me", "password": b.password}
	}
	b.send(ctx, "Fetch.continueWithAuth", pageParams{"requestId": request, "authChallengeResponse": answer})
}

// press types Enter or Escape.
func (b *pageBrowser) press(key string) {
	event := pageParams{"type": "keyDown", "key": key, "windowsVirtualKeyCode": 27}
	if key == "Enter" {
		event["text"], event["windowsVirtualKeyCode"] = "\r", 13
	}
	b.call("Input.dispatchKeyEvent", event)
	event["type"] = "keyUp"
	b.call("Input.dispatchKeyEvent", event)
}

// tap touches the middle of an element.
func (b *pageBrowser) tap(selector string) {
	place := b.eval(`const e = $(` + strconv.Quote(selector) + `); e.scrollIntoView({block: "center"}); const r = e.getBoundingClientRect();
		JSON.stringify({x: r.x + r.width / 2, y: r.y + r.height / 2})`)
	b.call("Input.dispatchTouchEvent", pageParams{"type": "touchStart", "touchPoints": []json.RawMessage{[]byte(place)}})
	b.call("Input.dispatchTouchEvent", pageParams{"type": "touchEnd", "touchPoints": []any{}})
}

func (b *pageBrowser) visit(url string) { b.call("Page.navigate", pageParams{"url": url}) }

func (b *pageBrowser) screen(width, height int, scheme string) {
	b.call("Emulation.setDeviceMetricsOverride", pageParams{"width": width, "height": height, "deviceScaleFactor": 2, "mobile": width < 600})
	b.call("Emulation.setEmulatedMedia", pageParams{"features": []pageParams{{"name": "prefers-color-scheme", "value": scheme}}})
}

// eval returns the value of a JavaScript expression, as text.
func (b *pageBrowser) eval(expression string) string {
	b.t.Helper()
	prelude := "{ const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)]; "
	reply := rig.Decode[struct {
		Result struct {
			Value       any
			Description string
		}
	}](b.t, b.call("Runtime.evaluate", pageParams{"expression": prelude + expression + "}", "returnByValue": true, "awaitPromise": true}))
	if reply.Result.Value == nil {
		return reply.Result.Description
	}
	return fmt.Sprint(reply.Result.Value)
}

// await waits until an expression has the wanted value.
func (b *pageBrowser) await(expression, want string) {
	b.t.Helper()
	var got string
	if !rig.Poll(rig.Patience, func() bool { got = b.eval(expression); return got == want }) {
		b.t.Fatalf("%s\n is %q\nnot %q\nfaults: %q", expression, got, want, b.faults)
	}
}

func (b *pageBrowser) search(text string) {
	b.eval(`$("#search").focus(); $("#search").select()`)
	b.call("Input.insertText", pageParams{"text": text})
}

// photograph saves the screen in the folder that PULSEGATE_SCREENSHOTS names, if it is set.
func (b *pageBrowser) photograph(name string) {
	if dir := os.Getenv("PULSEGATE_SCREENSHOTS"); dir != "" {
		shot := rig.Decode[struct{ Data []byte }](b.t, b.call("Page.captureScreenshot", nil))
		rig.Check(b.t, os.WriteFile(dir+"/"+name+".png", shot.Data, 0o644))
	}
}

func (b *pageBrowser) wantNoFaults() {
	b.t.Helper()
	if b.eval("0"); len(b.faults) > 0 {
		b.t.Errorf("the browser reported %q", b.faults)
	}
}
