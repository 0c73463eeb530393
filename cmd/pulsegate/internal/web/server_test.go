package web

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/pulsegate/pulsegate/buffer/report"
	"github.com/pulsegate/pulsegate/cmd/pulsegate/internal/history"
)

// fixed is a Source that does not change.
type fixed struct {
	gateways []Gateway
	devices  []Verdict
	problem  error
}

func (f *fixed) Gateways() []Gateway        { return f.gateways }
func (f *fixed) Ping(context.Context) error { return f.problem }

func (f *fixed) Devices(yield func(Verdict) bool) {
	for _, v := range f.devices {
		if !yield(v) {
			return
		}
	}
}

func (f *fixed) History(gateway, device string) []Verdict {
	for _, v := range f.devices {
		if v.Gateway == gateway && v.Device == device {
			return []Verdict{v}
		}
	}
	return nil
}

func ago(d time.Duration) report.Time { return report.Time{Time: time.Now().Add(-d)} }

func oneGateway(devices int) *fixed {
	f := &fixed{gateways: []Gateway{{
		Name: "gw", Uplink: report.Uplink{State: report.UplinkUp, Since: ago(time.Hour), RTTMS: 20},
		Health: report.Health{Version: "1.0", Devices: map[report.State]int{report.Online: devices}, CertificateExpiry: ago(-time.Hour)},
	}}}
	for i := range devices {
		f.devices = append(f.devices, Verdict{Origin: report.Origin{Gateway: "gw"}, Device: fmt.Sprint("plc-", devices-i), State: report.Online, Since: ago(time.Hour)})
	}
	return f
}

func listen(t *testing.T, source Source) *Server {
	age := 48 * time.Hour
	past, err := history.Open(history.Options{MaxSize: 16 << 20, Now: func() time.Time { return ago(age).Time }})
	if err != nil {
		t.Fatal(err)
	}
	past.Observing()
	age = 0
	t.Cleanup(func() { past.Close() })
	server, err := Listen(Config{Address: "127.0.0.1:0", History: past, Log: slog.New(slog.DiscardHandler)}, source)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { server.Close() })
	return server
}

func get(s *Server, path string) *httptest.ResponseRecorder {
	response := httptest.NewRecorder()
	s.routes().ServeHTTP(response, httptest.NewRequest(http.MethodGet, path, nil))
	return response
}

func TestItServesReadOnlyUntilItsContextEnds(t *testing.T) {
	server := listen(t, &fixed{problem: errors.New("the buffer is stuck")})
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan error)
	go func() { done <- server.Run(ctx) }()
	for line, want := range map[string]string{
		"GET /":                    "200 <!doctype html>",
		"GET /healthz":             "503 the buffer is stuck",
		"GET /api/detail?device=x": `200 {"verdicts":[]`,
		"GET /api/report.csv":      "200 gateway,device,availability",
		"POST /api/overview":       "405",
	} {
		method, path, _ := strings.Cut(line, " ")
		request, _ := http.NewRequest(method, "http://"+server.Addr().String()+path, nil)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		if got := fmt.Sprintf("%d %s", response.StatusCode, body); !strings.HasPrefix(got, want) || response.Header.Get("Content-Security-Policy") != contentPolicy {
			t.Errorf("%s: %.60q, with %v", line, got, response.Header)
		}
	}
	cancel()
	if <-done != nil {
		t.Error("stopping was an error")
	}
}

func TestThePageNamesNoOtherHostAndWritesNoMarkup(t *testing.T) {
	files, _ := fs.Glob(embedded, "page/*")
	if len(files) == 0 {
		t.Fatal("no page is embedded")
	}
	for _, name := range files {
		content, _ := embedded.ReadFile(name)
		text := strings.ReplaceAll(string(content), "http://www.w3.org/2000/svg", "")
		if found := regexp.MustCompile(`https?://|innerHTML|outerHTML|insertAdjacentHTML`).FindString(text); found != "" {
			t.Errorf("%s has %s", name, found)
		}
	}
}
