package main

import "testing"

func TestTargetsAreJudgedOnMediansAgainstTheBestPeer(t *testing.T) {
	s := samples{}
	for c, values := range map[contender][]float64{pulsegate: {900, 30, 10}, mosquitto20: {10, 10}, mosquittoDebian: {15, 25}} {
		for _, value := range values {
			s.add(c, rate, value)
			s.add(c, cpuPerMessage, 600/value)
		}
	}
	both := []contender{mosquitto20, mosquittoDebian}
	for name, c := range map[string]struct {
		target target
		want   verdict
	}{
		"the slower peer alone": {target{figure: rate, peers: both[:1], times: 2}, met},
		"the faster counts":     {target{figure: rate, peers: both, times: 2}, missed},
		"just enough":           {target{figure: rate, peers: both, times: 1.5, goal: 2}, met},
		"lower is better":       {target{figure: cpuPerMessage, peers: both, times: 1, goal: 1.5}, metGoal},
		"the cheaper counts":    {target{figure: cpuPerMessage, peers: both, times: 2}, missed},
		"under a floor":         {target{figure: rate, limit: 31}, missed},
		"under a ceiling":       {target{figure: cpuPerMessage, limit: 21}, met},
		"a peer failed":         {target{figure: rate, peers: []contender{mosquitto20, mosquittoSaving}, times: 1}, notMeasured},
		"pulsegate failed":      {target{figure: latencyP99, limit: 5}, notMeasured},
	} {
		if got := c.target.judge(row{}, s); got.verdict != c.want {
			t.Errorf("%s: %v; want %s", name, got, c.want)
		}
	}
}

func TestNumbersKeepThreeDigits(t *testing.T) {
	for value, want := range map[float64]string{0: "0", 0.123: "0.12", 4.567: "4.57", 13.44: "13.4", 124.4: "124", 4822: "4,820", 1234567: "1,230,000"} {
		if got := number(value); got != want {
			t.Errorf("number(%v) is %s, want %s", value, got, want)
		}
	}
}
