package main

import (
	"net/http"
	"slices"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/eventbus/eventbus/contrib/gateway"
	"github.com/eventbus/eventbus/contrib/otelbus"
)

const (
	metricsPage      = "metrics"                    // as the authorizer knows it
	destinationLabel = "messaging_destination_name" // a series' stream or topic
)

// metrics gathers what otelbus reports, for Prometheus to scrape. Nothing runs between scrapes.
type metrics struct {
	registry *prometheus.Registry
	option   otelbus.Option // makes a bus or an engine report here
}

func newMetrics() (*metrics, error) {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	return &metrics{registry, otelbus.WithMeterProvider(metric.NewMeterProvider(metric.WithReader(reader)))}, nil
}

// countClients reads the gateway's own bus as a whole. Under otelbus each client would be a series.
func (m *metrics) countClients(gw *gateway.Gateway) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "eventbus_gateway_clients", Help: "Event streams that follow a topic or a stream live."},
		func() float64 { return float64(gw.Bus().Stats().Subscriptions) }))
}

// handler shows a request that is held to prefixes only the series of the streams and topics they cover.
func (m *metrics) handler(prefixesOf func(*http.Request) prefixes) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var gatherer prometheus.Gatherer = m.registry
		if p := prefixesOf(r); p != nil {
			gatherer = prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) { return m.gatherCovered(p) })
		}
		promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{ErrorHandling: promhttp.ContinueOnError}).ServeHTTP(w, r)
	})
}

func (m *metrics) gatherCovered(p prefixes) ([]*dto.MetricFamily, error) {
	covered := func(l *dto.LabelPair) bool { return l.GetName() == destinationLabel && p.cover(l.GetValue()) }
	families, err := m.registry.Gather()
	for _, family := range families {
		family.Metric = slices.DeleteFunc(family.Metric, func(series *dto.Metric) bool { return !slices.ContainsFunc(series.Label, covered) })
	}
	return slices.DeleteFunc(families, func(family *dto.MetricFamily) bool { return len(family.Metric) == 0 }), err
}
