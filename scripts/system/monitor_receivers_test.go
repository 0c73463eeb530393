//go:build system

package system

import (
	"io"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/scripts/rig"
)

func receiverGet(port rig.Port, path string) string {
	response, err := http.Get("http://" + port.Addr() + path)
	if err != nil {
		return ""
	}
	defer response.Body.Close()
	body, _ := io.ReadAll(response.Body)
	return string(body)
}

func TestAlertsReachAlertmanagerAndNtfy(t *testing.T) {
	t.Parallel()
	dir, alertmanager, ntfy := rig.TempDir(t), rig.FreePort(t), rig.FreePort(t)
	rig.Start(t, rig.Cmd{Args: []string{
		"prometheus-alertmanager", "--web.listen-address", alertmanager.Addr(), "--cluster.listen-address=", "--storage.path", dir,
		"--config.file", rig.WriteFile(t, filepath.Join(dir, "alertmanager.yml"), "route: {receiver: none}\nreceivers: [{name: none}]"),
	}})
	rig.Start(t, rig.Cmd{Args: []string{"ntfy/ntfy", "serve", "--listen-http", ntfy.Addr()}})
	rig.Eventually(t, "both receivers", func() bool {
		return receiverGet(alertmanager, "/-/ready") != "" && receiverGet(ntfy, "/v1/health") != ""
	})
	firing := func() (devices []string) {
		for _, alert := range rig.Decode[[]struct{ Labels map[string]string }](t, []byte(receiverGet(alertmanager, "/api/v2/alerts"))) {
			devices = append(devices, alert.Labels["gateway"]+"/"+alert.Labels["device"])
		}
		return slices.Sorted(slices.Values(devices))
	}
	titles := func() (all []string) {
		for line := range strings.Lines(receiverGet(ntfy, "/site/json?poll=1")) {
			all = append(all, rig.Decode[struct{ Title string }](t, []byte(line)).Title)
		}
		return all
	}
	await := func(wantFiring []string, wantTitles ...string) {
		t.Helper()
		if !rig.Poll(rig.Patience, func() bool { return slices.Equal(firing(), wantFiring) && slices.Equal(titles(), wantTitles) }) {
			t.Fatalf("Alertmanager has %q, and ntfy %q", firing(), titles())
		}
	}

	m := rig.StartMosquitto(t, rig.MosquittoOptions{})
	site := monitorConnectSite(t, m, "hall", 2)
	monitor := monitorStart(t, m, "--alert-after", "6s", "--alertmanager", "http://"+alertmanager.Addr(), "--ntfy", "http://"+ntfy.Addr()+"/site")
	site.judge("plc-1", report.Failed, report.Crashed, 0) // for a moment only
	site.judge("plc-1", report.Online, "", 0)
	site.judge("Kühler", report.Failed, report.Hung, time.Minute)
	site.drain()
	await([]string{"hall/Kühler"}, "hall/Kühler: hung")

	monitor.Terminate()
	monitor.start()
	site.judge("Kühler", report.Online, "", 0)
	site.drain()
	await(nil, "hall/Kühler: hung", "Ended: hall/Kühler: hung")

	test := rig.Try(t, rig.Cmd{
		Args: []string{rig.Binary(t), "monitor", "--url", m.Port.URL(), "--test-alert", "--slack", "http://" + alertmanager.Addr() + "/secret"},
		Env:  []string{"PULSEGATE_ALERTMANAGER=http://" + alertmanager.Addr() + "/api/v2/alerts", "STATE_DIRECTORY=" + dir},
	})
	commandSays(t, test.Stdout+test.Stderr, "took the test alert", "slack at "+alertmanager.Addr()+": it answered 404")
	if test.Code == 0 || strings.Contains(test.Stderr, "secret") || !slices.Equal(firing(), []string{"pulsegate/"}) {
		t.Errorf("%+v, with %q firing", test, firing())
	}
}
