//go:build system

package system

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func pageHolds(selector, text string) string {
	return `$(` + strconv.Quote(selector) + `).textContent.includes(` + strconv.Quote(text) + `)`
}

func TestPageTellsANewOperatorTheNextStep(t *testing.T) {
	t.Parallel()
	host := rig.NewHost(t)
	g := rig.StartGateway(t, rig.GatewayOptions{Host: host, HTTP: true, Identities: []string{"pump"}})
	b := pageOpenBrowser(t, host)
	b.visit("http://" + g.HTTP.Addr() + "/#span=60")
	for _, text := range []string{"under [upstream] in " + g.Config, "port " + g.PSK.String() + " of this box (TLS with a pre-shared key)"} {
		b.await(pageHolds("#notices", text), "true")
	}
	b.await(`$$("#notices code").length > 0 && !`+pageHolds("body", "`"), "true")
	b.photograph("new")

	nobody := rig.FreePort(t)
	g.Options.Upstream = []string{nobody.URL()}
	g.Reload()
	b.await(pageHolds("#uplink", "refused")+" && "+pageHolds("#uplink", nobody.Addr())+" && "+pageHolds("#notices", "check --upstream"), "true")

	// The time that the gateway is off is not drawn as good.
	pageBeat(t, host, g.PSK.Addr(), "pump")
	b.await(`$$("#devices .bar.online").length`, "1")
	g.Kill()
	b.await(`document.title.startsWith("No answer")`, "true")
	time.Sleep(2 * time.Second) // long enough to be drawn
	g.Start()
	pageBeat(t, host, g.PSK.Addr(), "pump")
	b.await(`const boxes = (look) => $$("#devices .bar." + look).map((bar) => bar.getBoundingClientRect()), good = boxes("online");
		good.length > 1 && boxes("off").some((off) => off.width > 15 && good.every((bar) => bar.right <= off.left + 1 || off.right <= bar.left + 1))`, "true")
	b.eval(`$("#devices .row").click()`)
	b.await(pageHolds("#detail-gaps", "gateway off: crash"), "true")
	b.photograph("restart")
}

func TestPageCanBeUsedByKeyboardAndTouch(t *testing.T) {
	t.Parallel()
	host := rig.NewHost(t)
	m := rig.StartMosquitto(t, rig.MosquittoOptions{Host: host})
	monitor := monitorStart(t, m)
	mill := monitorConnectSite(t, m, "mill", 5)
	long := strings.Repeat("north-hall-", 4)
	for _, name := range []string{"a b", "a  b", "a b ", long + "1", long + "2"} {
		mill.judge(name, report.Online, "", time.Hour)
	}
	for hang := 7; hang > 0; hang-- {
		mill.judge("plc-5", report.Failed, report.Hung, time.Duration(hang)*5*time.Minute)
		mill.judge("plc-5", report.Online, "", time.Duration(hang)*5*time.Minute-time.Minute)
	}
	mill.outage(30*time.Minute, 90*time.Second)
	mill.cutOff("lan2", 10*time.Minute, "plc-1", "plc-2")
	mill.drain()

	b := pageOpenBrowser(t, host)
	page := "http://" + monitor.http.Addr() + "/"
	b.visit(page + "#gateway=mil")
	b.await(`$("#headline span").textContent + $("#site").hidden`, "There is no site named “mil”.true")
	b.eval(`$("#back").click()`)
	b.await(`$("#place").textContent + $("#back").hidden`, "fleettrue")
	b.await(pageHolds("#backlog", "s ago"), "true")

	// An incident leads, in amber, with its members folded under it.
	b.await(`$("#incidents b").textContent + $("#incidents details").open`, "The port lan2 has no carrier.false")
	b.await(`const amber = "rgb(232, 160, 44)"; getComputedStyle($("#incidents details")).borderLeftColor == amber &&
		getComputedStyle($("#devices .bar.unreachable")).backgroundImage.includes(amber) && $("#states .unreachable").textContent`, "2 unreachable")
	b.eval(`$("#incidents summary").focus()`)
	b.press("Enter")
	b.await(`$("#incidents details").open && $$("#incidents button").map((n) => n.textContent).join()`, "plc-1,plc-2")

	b.eval(`$("#gateways .row").focus()`)
	b.press("Enter")
	b.await(`$("#place").textContent + $("#back").hidden`, "millfalse")
	b.await(`$$("#devices bdi").filter((n) => n.textContent.startsWith("a")).map((n) => n.textContent).sort().join()`, "a b,a b␣,a␣␣b")
	b.await(`$$("#devices .name").every((n) => n.scrollWidth <= n.clientWidth)`, "true")
	b.photograph("site")

	const gaps = `$("dialog").open && $$("#detail-gaps tbody tr").map((r) => r.children[1].textContent + " " + r.children[2].textContent).join()`
	b.eval(`$("#gateways .row").focus()`)
	b.press("Enter")
	b.await(gaps, "1m 30s uplink down: no carrier")
	b.press("Escape")
	b.await(`!$("dialog").open && location.hash + (document.activeElement == $("#gateways .row"))`, "#gateway=milltrue")

	const plc5 = `[data-key="mill/plc-5"]`
	b.eval(`$('` + plc5 + `').focus()`)
	mill.judge("plc-5", report.Failed, report.Crashed, 0)
	mill.drain()
	b.await(`$("#devices .row") == document.activeElement && document.activeElement.dataset.key`, "mill/plc-5")

	b.screen(390, 800, "light")
	b.await(`document.documentElement.scrollWidth`, "390")
	b.photograph("site-phone")
	b.tap(plc5 + " .track")
	b.await(`(`+gaps+`).split("1m failed: hung").length - 1`, "7")
	b.photograph("gaps-phone")
	b.eval(`history.back()`)
	b.await(`!$("dialog").open && $("#place").textContent`, "mill")

	b.search("mill")
	b.await(`$("#more-devices span").textContent`, "No device matches.")
	b.screen(1200, 800, "dark")
	b.visit(page + "#gateway=mill&span=31536000")
	b.await(`$("#availability h2").textContent + $$("#devices bdi").slice(0, 3).map((n) => n.textContent).sort()`, "Availability, last yearplc-1,plc-2,plc-5")
	b.await(`fetch($("#csv").href).then((r) => r.text()).then((text) => text.split("\n").length)`, "12")
	b.photograph("year")

	// Summer time began there on the 28th.
	b.call("Emulation.setTimezoneOverride", pageParams{"timezoneId": "Europe/Berlin"})
	b.await(`import("./timeline.js").then(({ drawAxis }) => new Promise((drawn) =>
		drawAxis({ clientWidth: 700, replaceChildren: (...labels) => drawn(labels.map((n) => n.textContent.match(/\d+/)).join()) },
			{ end: Date.parse("2027-03-30T10:00Z"), span: 7 * 86400 })))`, "30,29,28,27,26,25,24")

	monitor.run("silence", "plc-3", "--site", "mill", "--for", "1h", "--reason", "see `notes`")
	b.await(pageHolds("#notices", "see `notes`"), "true")
	b.wantNoFaults()
}

func TestPageNeverPassesOldNewsForLive(t *testing.T) {
	t.Parallel()
	host := rig.NewHost(t)
	m := rig.StartMosquitto(t, rig.MosquittoOptions{Host: host})
	monitor := monitorStart(t, m)
	monitorConnectSite(t, m, "mill", 1)
	b := pageOpenBrowser(t, host)
	b.visit("http://" + monitor.http.Addr() + "/#span=60&at=mill&device=plc-1")
	b.await(`$("dialog").open && $("#live").textContent + $("#uplink .note").textContent`, "Liveall in reach")

	// The page says so before the browser has given up on its request.
	monitor.Freeze()
	b.await(`document.title.startsWith("No answer for") && !$("#detail-stale").hidden`, "true")
	b.wantNoFaults()
	monitor.Thaw()
	b.await(`$("#detail-stale").hidden && $("#live").textContent`, "Live")
	b.press("Escape")

	m.Kill()
	b.await(`$("#live").textContent + $("#uplink .figure").textContent + $("#devices .verdict").textContent`, "Cut offUnknownwas online")
	b.photograph("cut-off")
	time.Sleep(time.Second) // the dialog leaves out shorter gaps
	m.Start()
	b.await(`$("#live").textContent`, "Live")
	b.await(`$("#gateways .row").click(); $("#place").textContent`, "mill")
	b.eval(`$("#gateways .row").click()`)
	b.await(pageHolds("#detail-gaps", "not observed: monitor cut off"), "true")
}
