# frozen_string_literal: true

require 'jobgate/web'

Sidekiq::Web.use(Rack::Auth::Basic) { |_name, password| password == 'sesame' }

Rails.application.routes.draw do
  mount Sidekiq::Web => '/sidekiq'
  mount Jobgate::Metrics => '/metrics'
  post '/accounts/:id/sync', to: lambda { |env|
    account = Account.find(env['action_dispatch.request.path_parameters'][:id])
    SyncAccount.perform_later(account)
    NewsMailer.digest(account).deliver_later
    [202, {}, []]
  }
end
