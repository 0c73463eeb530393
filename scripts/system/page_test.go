//go:build system

package system

import (
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

const pageNames = `$$("#devices bdi").slice(0, 3).map((n) => n.textContent).join()`

func TestPageShowsAFleet(t *testing.T) {
	t.Parallel()
	host := rig.NewHost(t)
	m := rig.StartMosquitto(t, rig.MosquittoOptions{Host: host})
	monitor := monitorStart(t, m)
	depot, mill := monitorConnectSite(t, m, "depot", 10_000), monitorConnectSite(t, m, "mill", 2)
	const hostile = `<img src=x onerror="document.title='pwned'">`
	depot.judge(hostile, report.Failed, report.Hung, 10*time.Minute, "<script>document.title='pwned'</script>")
	depot.judge("plc-77", report.Unreachable, report.LANDown, 25*time.Minute)
	depot.outage(30*time.Minute, 15*time.Minute)
	depot.drain()
	monitor.awaitMetric(`pulsegate_devices{gateway="depot",state="unreachable"} 1`)

	b := pageOpenBrowser(t, host)
	b.visit("http://" + monitor.http.Addr() + "/")
	b.await(`$("#headline").textContent`, "1 device has failed. 1 device is cut off by the local network.")
	b.await(pageNames, hostile+",plc-77,plc-1")
	b.await(`$("#more-devices span").textContent`, "50 of 10,003 devices, trouble first.")
	// The outage took the third quarter of the hour shown, behind each of the depot's devices.
	b.await(`const track = $("#devices .track").getBoundingClientRect(), band = $("#devices .outage").getBoundingClientRect();
		[(band.left - track.left) / track.width, band.width / track.width].map((x) => Math.round(x * 4)).join()`, "2,1")

	mill.Close()
	b.await(`$("#gateways .row").textContent.startsWith("mill") && $("#uplink .figure").textContent`, "1 of 2")
	b.await(`$$("#devices .row.unknown").length`, "2")
	b.photograph("fleet")

	b.eval(`$("#devices .row").click()`)
	b.await(`$("dialog").open && $("#detail-history p").textContent`, "<script>document.title='pwned'</script>")
	b.await(`$$("main img, dialog img, body script").length + document.title`, "01 failed · fleet · Pulsegate")
	b.photograph("device")
	b.eval(`$("#close").click()`)
	b.await(`location.hash.includes("device")`, "false")

	b.search("PLC-999")
	b.await(pageNames, "plc-999,plc-9990,plc-9991")
	b.search("mill")
	b.await(`$$("#gateways .row").length`, "1")
	b.eval(`$("#gateways .row").click()`)
	b.await(`$("#headline").textContent`, "2 devices cannot be judged now. The gateway is out of reach.")

	light := b.eval(`getComputedStyle(document.body).backgroundColor`)
	b.screen(360, 900, "dark")
	b.eval(`$("#home").click()`)
	b.await(`$("#place").textContent`, "fleet")
	b.await(`document.documentElement.scrollWidth`, "360")
	b.await(`getComputedStyle(document.body).backgroundColor != `+strconv.Quote(light), "true")
	b.photograph("phone")
	b.wantNoFaults()

	monitor.Kill()
	b.await(`$("#live").textContent.startsWith("No answer")`, "true")
}

func TestPageIsShownOnlyToThoseWhoMaySeeIt(t *testing.T) {
	t.Parallel()
	host := rig.NewHost(t)
	m := rig.StartMosquitto(t, rig.MosquittoOptions{Host: host})
	monitorConnectSite(t, m, "depot", 1)
	b := pageOpenBrowser(t, host)
	b.visit("http://rebound.example:" + monitorStart(t, m).http.String() + "/")
	b.await(`document.body.textContent.includes("answers only to localhost")`, "true")

	exposed := pubsubCommand(t, "monitor --url %s --state %s/state --http :9883", m.Port.URL(), m.Dir)
	exposed.Host = host
	refused := rig.Start(t, exposed)
	if refused.WaitOutput("needs a password"); refused.Wait().Code != 1 {
		t.Error("it started with no password")
	}
	exposed.Args = append(exposed.Args, "--http-password-file", rig.WriteFile(t, filepath.Join(m.Dir, "password"), "sesame\n"))
	guarded := rig.Start(t, exposed)
	guarded.WaitOutput("following")
	response, err := pageClient(host).Get("http://127.0.0.1:9883/api/overview")
	rig.Check(t, err)
	if response.Body.Close(); response.StatusCode != 401 {
		t.Errorf("with no password: %s", response.Status)
	}
	b.typePassword("sesame")
	b.visit("http://rebound.example:9883/")
	b.await(pageNames, "plc-1")
	if b.prompts != 1 {
		t.Errorf("the browser asked for the password %d times", b.prompts)
	}

	// The password is changed under an open page, whose reader cancels the prompt.
	b.typePassword("")
	guarded.Terminate()
	rig.WriteFile(t, filepath.Join(m.Dir, "password"), "barley\n")
	rig.Start(t, exposed).WaitOutput("following")
	b.await(`$("#live").textContent + $("#sign-in").hidden`, "Password neededfalse")
	b.typePassword("barley")
	b.eval(`$("#sign-in button").click()`)
	b.await(`$("#live").textContent`, "Live")
	b.visit("http://me:barley@localhost:9883/")
	b.await(`location.hostname + $("#live").textContent`, "localhostLive")
}
